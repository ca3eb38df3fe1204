"""`lance-indexer search` finds what stock Lance finds, and refuses what it cannot answer."""

import datetime
import json
import os
import subprocess
import sys
from collections import Counter
from decimal import Decimal

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.query import BooleanQuery, MatchQuery, MultiMatchQuery, Occur, PhraseQuery

from bench import generated
from harness import tables
from harness.answers import assert_covered, scores
from harness.cli import BAD_INPUT, Cli

VECTOR = np.random.default_rng(0).normal(size=tables.DIMENSION).astype("float32")


def search(cli, path, index, *arguments):
    printed = cli("search", path, index, "--workers", 4, *arguments)
    assert printed.stderr == ""
    return [json.loads(line) for line in printed.stdout.splitlines()]


def found(cli, path, index, *arguments):
    """Each row's id and its score or distance, in order."""
    return [tuple(row.values()) for row in search(cli, path, index, "--select", "_rowid", *arguments)]


def best_first(by_row):
    return sorted(by_row, key=lambda row: (-by_row[row], row))


def assert_best_of(hits, right, limit=10):
    """The hits are the best of `right`, a score for each row id. Rounding may swap rows that nearly tie."""
    assert len(right) >= limit
    assert [score for _, score in hits] == pytest.approx(sorted(right.values(), reverse=True)[:limit], rel=1e-4)
    assert dict(hits) == pytest.approx({row: right[row] for row, _ in hits}, rel=1e-4)
    assert hits == sorted(set(hits), key=lambda hit: (-hit[1], hit[0]))


def test_full_text_in_four_segments_scores_as_one_node(cli, events):
    twin = tables.unindexed_copy(events)
    twin.create_scalar_index("text", "INVERTED", with_position=True)
    cli.create(events, "idx", "text", "fts", num_segments=4, with_position=True)
    assert_covered(lance.dataset(events), "idx", segments=4)
    for table in (twin, lance.dataset(events)):
        table.delete("id % 11 = 0")

    assert_best_of(
        found(cli, events, "idx", "--text", "kelt zox misp"), scores(twin, MatchQuery("kelt zox misp", "text"))
    )
    for ours, stock in (
        ({"phrase": {"terms": "bank barm"}}, PhraseQuery("bank barm", "text")),
        ({"match": {"terms": "kenc", "fuzziness": 1}}, MatchQuery("kenc", "text", fuzziness=1)),
        (
            {"boolean": {"must": [{"match": {"terms": "barm"}}], "must_not": [{"match": {"terms": "basp"}}]}},
            BooleanQuery([(Occur.MUST, MatchQuery("barm", "text")), (Occur.MUST_NOT, MatchQuery("basp", "text"))]),
        ),
    ):
        assert_best_of(found(cli, events, "idx", "--query", json.dumps(ours)), scores(twin, stock))
    passing = set(twin.to_table(columns=[], filter="amount > 0", with_row_id=True)["_rowid"].to_pylist())
    right = {row: score for row, score in scores(twin, MatchQuery("zox", "text")).items() if row in passing}
    assert_best_of(found(cli, events, "idx", "--text", "zox", "--filter", "amount > 0", "--limit", 25), right, 25)


def test_several_text_columns_score_as_stock_multi_match(cli, events):
    twin = tables.unindexed_copy(events)
    for column in ("text", "label"):
        twin.create_scalar_index(column, "INVERTED")
    cli.create(events, "words", "text", "fts", "--and", "labels", "label", "fts", num_segments=4)
    for table in (twin, lance.dataset(events)):
        table.delete("id % 11 = 0")
    both = ("--text", "kelt zox misp", "--also-in", "labels", "--limit", 400)

    right = scores(twin, MultiMatchQuery("kelt zox misp", ["text", "label"]))
    assert_best_of(found(cli, events, "words", *both), right, 400)

    for path in (twin.uri, events):
        lance.dataset(path).insert(tables.events(2000, 2300))
    right = scores(lance.dataset(twin.uri), MultiMatchQuery("kelt zox misp", ["text", "label"], boosts=[3, 2.5]))
    assert_best_of(found(cli, events, "words", *both, "--with", "boosts=3,2.5"), right, 400)


def test_a_hybrid_search_fuses_the_ranks_that_stock_lance_gives(cli, events):
    table = lance.dataset(events)
    table.create_scalar_index("text", "INVERTED", name="words")
    table.create_index("vector", "IVF_FLAT", name="near", num_partitions=1)
    matching = scores(table, MatchQuery("kelt zox", "text"))
    nearest = {"column": "vector", "q": VECTOR, "k": 2000, "distance_range": (15, 30)}
    near = table.to_table(columns=["_distance"], nearest=nearest, with_row_id=True)["_rowid"].to_pylist()
    fused = Counter()
    for ranking in (best_first(matching), near):
        fused.update({row: 1 / (60 + rank) for rank, row in enumerate(ranking, 1)})

    query = ("--text", "kelt zox", "--vector-index", "near", "--vector", VECTOR.tolist(), "--offset", 5)
    options = ("--with=candidates=2000", "--with=min_distance=15", "--with=max_distance=30")
    hits = found(cli, events, "words", *query, *options)

    assert [(hit[0], hit[-1]) for hit in hits] == [(row, pytest.approx(fused[row])) for row in best_first(fused)[5:15]]


def test_fast_mode_overrates_a_word_that_is_rare_in_only_one_segment(cli, tmp_path):
    texts = ["fox hen"] * 40 + ["owl hen"] * 10 + ["fox hen"] + ["owl hen"] * 10 + ["cat hen"] * 39
    path = tables.write(tmp_path, pa.table({"text": texts}), fragments=2)
    cli.create(path, "idx", "text", "fts", num_segments=2)
    query = ("--text", "fox owl", "--limit", 1)

    (default,) = search(cli, path, "idx", *query)
    (fast,) = search(cli, path, "idx", *query, "--with", "mode=query_then_fetch")

    assert (default["text"], fast["text"]) == ("owl hen", "fox hen")


def test_vectors_equal_stock_lance_with_deleted_and_unindexed_rows(cli, events):
    cli.create(events, "idx", "vector", "ivf_pq", num_segments=4, num_partitions=8, num_sub_vectors=4)
    lance.dataset(events).insert(tables.events(2000, 2300))
    lance.dataset(events).delete("id % 11 = 0")

    for options, condition, fast in (
        ({"nprobes": 2}, None, True),
        ({"nprobes": 3, "refine_factor": 4}, None, False),
        ({"nprobes": 8}, "amount > 0", False),
    ):
        nearest = {"column": "vector", "q": VECTOR, "k": 10, **options}
        right = lance.dataset(events).to_table(
            columns=["id", "_distance"], nearest=nearest, filter=condition, prefilter=True, fast_search=fast
        )
        arguments = [f"--with={key}={value}" for key, value in {**options, "fast_search": fast}.items()]
        arguments += ["--filter", condition] if condition else []
        rows = search(cli, events, "idx", "--vector", VECTOR.tolist(), "--select", "id", *arguments)
        expected = dict(zip(right["id"].to_pylist(), right["_distance"].to_pylist(), strict=True))
        assert {row["id"]: row["_distance"] for row in rows} == pytest.approx(expected, rel=1e-5), options


def test_a_row_is_one_line_of_json_with_every_column(cli, tmp_path):
    text = 'fox "é😀"\nsecond\x00line'
    columns = {
        "text": [text],
        "nothing": pa.array([None], pa.int32()),
        "raw": [b"\x00\xff"],
        "price": [Decimal("1.50")],
        "day": [datetime.date(2024, 2, 29)],
        "place": [{"lat": 0.5, "tags": ["a"]}],
    }
    path = tables.write(tmp_path, pa.table(columns))
    lance.dataset(path).create_scalar_index("text", "INVERTED", name="idx")

    (row,) = search(cli, path, "idx", "--text", "fox")

    assert list(row) == [*columns, "_score"]
    assert list(row.values())[:-1] == [text, None, "00ff", 1.5, "2024-02-29", {"lat": 0.5, "tags": ["a"]}]
    assert search(cli, path, "idx", "--text", "hen") == []


def test_bad_input_is_named(cli, events):
    lance.dataset(events).create_scalar_index("text", "INVERTED", name="words")
    lance.dataset(events).create_index("vector", "IVF_FLAT", name="near", num_partitions=2)

    for arguments, cause in (
        (["absent", "--text", "bank"], "absent"),
        (["words"], "exactly one of"),
        (["words", "--query", '{"match": {"term": "bank"}}'], "malformed"),
        (["words", "--text", "bank", "--limit", 100_001], "100000"),
        (["words", "--text", "bank", "--select", "colour"], "colour"),
        (["words", "--text", "bank", "--filter", "colour = 1"], "colour"),
        (["words", "--text", "bank", "--with", "nprobes=1"], "nprobes"),
        (["words", "--text", "bank", "--vector", "[1]"], "--vector-index"),
        (["near", "--vector", "[1, 2]"], "dimension 2"),
        (["near", "--vector", '[1, "x"]'], "array of numbers"),
    ):
        refused = cli("search", events, *arguments, expect=BAD_INPUT)
        assert cause in refused.stderr
        assert refused.stdout == ""


def test_a_repeated_word_loses_none_of_the_best_rows(cli, tmp_path):
    fragment_rows = 12_500
    rows = pa.Table.from_batches(generated.topics(at, at + fragment_rows) for at in range(0, 250_000, fragment_rows))
    path = lance.write_dataset(rows, tmp_path / "topics.lance", max_rows_per_file=fragment_rows).uri
    cli.create(path, "idx", "text", "fts", num_segments=4)
    words = " ".join(rows["text"][87_939].as_py().split()[:3])
    assert len(set(words.split())) == 2
    right = scores(lance.dataset(path), words)
    match = {"match": {"terms": words}}
    for query in (match, {"boolean": {"must": [match]}}):
        assert_best_of(found(cli, path, "idx", "--query", json.dumps(query)), right)


OVERLAY = """
import sys, lance, pyarrow as pa
from lance.file import LanceFileWriter
from lance.fragment import DataFile

table, operation = lance.dataset(sys.argv[1]), lance.LanceOperation
with LanceFileWriter(f"{table.uri}/data/overlay.lance", version=table.data_storage_version) as writer:
    writer.write_batch(pa.table({"text": ["hen"]}))
overlay = operation.DataOverlayFile(DataFile.create(table, "overlay.lance"), [3])
change = operation.DataOverlay([operation.DataOverlayGroup(0, [overlay])])
lance.LanceDataset.commit(table.uri, change, read_version=table.version)
"""


def test_a_search_sees_an_overlay_that_is_newer_than_the_index(tmp_path):
    cli, path = Cli({"LANCE_ENABLE_UNSTABLE_DATA_OVERLAY_FILES": "1"}), str(tmp_path / "t.lance")
    lance.write_dataset(pa.table({"text": ["fox"] * 8}), path, max_rows_per_file=4)
    cli.create(path, "words", "text", "fts", num_segments=2)
    subprocess.run([sys.executable, "-c", OVERLAY, path], env={**os.environ, **cli.environment}, check=True)

    for fast in ("true", "false"):
        hens, foxes = (found(cli, path, "words", "--text", w, "--with", f"fast_search={fast}") for w in ("hen", "fox"))
        assert [row for row, _ in hens] == [3]
        assert sorted(row for row, _ in foxes) == [0, 1, 2, *range(1 << 32, (1 << 32) + 4)]


@pytest.mark.parametrize(
    "texts",
    [
        pa.array([["red", None, "fox"], None, ["hen"], []]),
        pa.array([{"within": "red fox"}, None, {"within": "hen"}, {"within": None}]),
        pa.array(['{"a": "red fox"}', None, '{"a": "hen"}', "{}"], pa.json_()),
    ],
    ids=["lists", "structs", "json"],
)
def test_unindexed_documents_of_any_shape_score_as_in_stock_lance(cli, tmp_path, texts):
    path, rows = str(tmp_path / "t.lance"), pa.table({"text": texts})
    column = "text.within" if pa.types.is_struct(texts.type) else "text"
    words = "a,str,fox" if texts.type == pa.json_() else "fox"
    lance.write_dataset(rows, path)
    cli.create(path, "words", column, "fts")
    table = lance.write_dataset(rows, path, mode="append")

    right = table.to_table(columns=["_score"], with_row_id=True, full_text_query=MatchQuery(words, column))
    assert len(right) == 2
    right = dict(zip(right["_rowid"].to_pylist(), right["_score"].to_pylist(), strict=True))
    assert dict(found(cli, path, "words", "--text", words)) == pytest.approx(right, rel=1e-4)


def test_the_deepest_filters_fit_the_stack_and_deeper_ones_are_refused(cli, events):
    cli.create(events, "words", "text", "fts")
    arguments = ("search", events, "words", "--text", "fox", "--filter")

    cli(*arguments, "(" * 42 + "id" + "+1" * 210 + ")" * 42 + "> 0")
    assert "the limit is 256" in cli(*arguments, "id" + "+1" * 5000 + "> 0", expect=BAD_INPUT).stderr
