"""Asks an index questions through stock Lance, and compares its answers with what the rows say."""

import math
from collections.abc import Iterable

import lance
import numpy as np
import pyarrow as pa

Table = lance.LanceDataset


def index_names(table: Table) -> list[str]:
    return sorted(index.name for index in table.describe_indices() if not index.name.startswith("__"))


def described(table: Table, name: str) -> "lance.lance.indices.IndexDescription":
    assert name in index_names(table), f"no index {name!r} among {index_names(table)}"
    return next(index for index in table.describe_indices() if index.name == name)


def segment_ids(table: Table, name: str) -> set[str]:
    return {segment.uuid for segment in described(table, name).segments}


def uncovered_fragments(table: Table, name: str) -> set[int]:
    fragments = {fragment.fragment_id for fragment in table.get_fragments()}
    return fragments.difference(*(segment.fragment_ids for segment in described(table, name).segments))


def assert_covered(table: Table, name: str, segments: int | None = None) -> None:
    """The index covers every fragment, in this many segments if a number is given."""
    assert uncovered_fragments(table, name) == set()
    if segments is not None:
        assert len(segment_ids(table, name)) == segments


def assert_filters_equal_scan(table: Table, name: str, filters: Iterable[str]) -> None:
    """The index serves the first filter, which matches something, and all filters find what a scan finds."""

    def scanner(condition: str, indexed: bool) -> lance.LanceScanner:
        return table.scanner(columns=[], filter=condition, with_row_id=True, use_scalar_index=indexed)

    def rows(condition: str, indexed: bool) -> list[int]:
        return sorted(scanner(condition, indexed).to_table()["_rowid"].to_pylist())

    first, *others = filters
    plan = scanner(first, True).explain_plan()
    assert f"@{name}" in plan, f"{name} does not serve {first}:\n{plan}"
    assert rows(first, False), f"{first} matches no row, so it proves nothing"
    for condition in (first, *others):
        found, right = rows(condition, True), rows(condition, False)
        assert found == right, f"{condition}: {len(found)} rows by index, {len(right)} by scan"


def assert_equals_scan(table: Table, name: str, column: str) -> None:
    """Lookups, ranges and null tests on a column, written as in a filter, equal a scan."""
    values = table.to_table(columns={"value": column}, use_scalar_index=False)["value"].combine_chunks().drop_null()
    spread = np.random.default_rng(0).permutation(len(values))[:200]
    probes = list(dict.fromkeys(filter(None, map(_sql, values.take(spread)))))[:6]
    filters = [f"{column} = {probe}" for probe in probes]
    for probe, operator in zip(probes, ("<", ">=", "!=", "<=", ">"), strict=False):
        filters.append(f"{column} {operator} {probe}")
    if len(probes) > 2:
        a, b, c = probes[:3]
        filters += [f"{column} BETWEEN {a} AND {b}", f"{column} BETWEEN {b} AND {a}", f"{column} NOT IN ({a}, {c})"]
    nulls = [f"{column} IS NULL", f"{column} IS NOT NULL"]
    assert_filters_equal_scan(table, name, filters + nulls)


def _sql(scalar: pa.Scalar) -> str | None:
    """The value as a literal of Lance's filters, where it has one."""
    kind = scalar.type
    if pa.types.is_temporal(kind):
        unit = {"s": "Second", "ms": "Millisecond", "us": "Microsecond", "ns": "Nanosecond"}.get(
            getattr(kind, "unit", "")
        )
        family = str(kind).partition("[")[0].capitalize()
        zone = f', Some("{kind.tz}")' if getattr(kind, "tz", None) else ", None" if family == "Timestamp" else ""
        target = f"{family}({unit}{zone})" if unit else family
        return f"arrow_cast(arrow_cast({scalar.value}, 'Int{kind.bit_width}'), '{target}')"
    if pa.types.is_decimal(kind):
        return f"arrow_cast('{scalar.as_py():f}', 'Decimal{kind.bit_width}({kind.precision}, {kind.scale})')"
    match scalar.as_py():
        case str(text):
            return "'{}'".format(text.replace("'", "''"))
        case bytes(raw):
            return f"X'{raw.hex()}'"
        case float(number) if not math.isfinite(number):
            return None
        case int(number) if not -(2**63) < number < 2**63:
            return f"arrow_cast('{number}', '{'UInt64' if number > 0 else 'Int64'}')"
        case other:
            return str(other)


def scores(table: Table, query: object) -> dict[int, float]:
    """The BM25 score of each row that a full-text query finds, by row id."""
    hits = table.to_table(columns=["_score"], full_text_query=query, with_row_id=True)
    by_row = dict(zip(hits["_rowid"].to_pylist(), hits["_score"].to_pylist(), strict=True))
    assert len(by_row) == len(hits), f"{query} finds a row twice"
    return by_row


def assert_finds_words(table: Table, column: str, words: Iterable[str]) -> None:
    """A full-text search for each word finds just the rows that have it. The words must be their own stems."""
    rows = table.to_table(columns=[column], with_row_id=True).to_pylist()
    hits = 0
    for word in words:
        right = {row["_rowid"] for row in rows if word in (row[column] or "").split()}
        query = lance.query.MatchQuery(word, column)
        assert scores(table, query).keys() == right, word
        best = table.to_table(columns=["_score"], full_text_query=query, limit=3)
        assert len(best) == min(3, len(right)), f"the best three for {word}"
        hits += len(right)
    assert hits, "no row has any of the words, so they prove nothing"


def recall(table: Table, column: str, metric: str = "l2", queries: int = 20) -> float:
    """The share of the ten true neighbours that the index finds with every partition probed."""
    vectors = table.to_table(columns=[column])[column].combine_chunks().drop_null()
    shares = []
    for row in np.linspace(0, len(vectors) - 1, queries, dtype=int):
        search = {"column": column, "q": vectors[row].values, "k": 10, "metric": metric}
        indexed, exact = (
            table.scanner(columns=["_distance"], with_row_id=True, nearest=search | how)
            for how in ({"nprobes": 10_000}, {"use_index": False})
        )
        assert shares or "ANNSubIndex" in indexed.explain_plan(), f"no index serves a {metric} search of {column}"
        found, right = (set(scanner.to_table()["_rowid"].to_pylist()) for scanner in (indexed, exact))
        shares.append(len(found & right) / len(right))
    return float(np.mean(shares))
