"""B-trees built by the command line, as stock Lance reads them."""

import sys
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileReader

from harness import tables, upkeep
from harness.answers import (
    assert_covered,
    assert_equals_scan,
    assert_filters_equal_scan,
    described,
    index_names,
    segment_ids,
)
from harness.cli import BAD_INPUT, Cli, create_arguments, run
from harness.locations import DIST

ROWS = 1500
# Partitions that end in the middle of a page are what the merge has to get right.
SMALL_PAGES = {"zone_size": 64, "build_partitions": 5}
# UTF-16 puts the emoji before U+FF5E; UTF-8 puts it after.
TEXTS = ["", " ", "a", "a\0", "A", "o'clock", "é", "東京", "\uff5e", "😀", "x" * 300, "x" * 300 + "y"]


def integers(kind):
    limits = np.iinfo(kind.to_pandas_dtype())
    spread = np.random.default_rng(1).integers(limits.min, limits.max, 300, dtype=limits.dtype)
    return pa.array([limits.min, limits.max, 0, 1, *spread.tolist()], kind)


def floats(kind):
    edges = [np.nan, np.copysign(np.nan, -1), np.inf, -np.inf, 0.0, -0.0]
    return pa.array(np.array([*edges, *np.arange(-40, 40, 0.25)], f"float{kind.bit_width}"))


def ticks(kind, low=-20_000, step=1):
    return pa.array(np.arange(low, low + 40_000, 131) * step, f"int{kind.bit_width}").cast(kind)


def decimals(kind):
    largest = Decimal("9" * (kind.precision - kind.scale))
    return pa.array([largest, largest.copy_negate(), *(Decimal(n) / 4 for n in range(-150, 150))], kind)


def texts(kind):
    return pa.array([*TEXTS * 5, *(f"shared prefix {n}" for n in range(200))]).cast(kind)


VALUES = [
    pa.array([True, False]),
    *map(integers, (pa.int8(), pa.int32(), pa.int64(), pa.uint16(), pa.uint64())),
    *map(floats, (pa.float16(), pa.float32(), pa.float64())),
    *map(decimals, (pa.decimal128(38, 2), pa.decimal256(60, 2))),
    *map(texts, (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())),
    pa.array([bytes([n, 255 - n, 0]) for n in range(256)], pa.binary(3)),
    *map(ticks, (pa.date32(), pa.timestamp("s"), pa.timestamp("ns", "Asia/Tokyo"), pa.duration("ms"))),
    ticks(pa.date64(), step=86_400_000),
    *(ticks(kind, low=0) for kind in (pa.time32("s"), pa.time64("us"))),
]


def drawn_from(values):
    rng = np.random.default_rng(2)
    return values.take(pa.array(rng.integers(0, len(values), ROWS), mask=rng.random(ROWS) < 0.1))


def index_rows(table, name):
    (segment,) = segment_ids(table, name)
    return LanceFileReader(str(Path(table.uri, "_indices", segment, "page_data.lance"))).read_all().to_table()


def comparable(column):
    """Floats as their bits, so that NaN equals itself and the two zeros differ."""
    values = column.combine_chunks()
    return values.view(f"int{values.type.bit_width}") if pa.types.is_floating(values.type) else values


@pytest.mark.parametrize("values", VALUES, ids=lambda values: str(values.type))
def test_every_value_type_is_stored_in_the_order_stock_lance_gives_it(cli, tmp_path, values):
    path = tables.write(tmp_path, pa.table({"x": drawn_from(values)}))
    lance.dataset(path).create_scalar_index("x", "BTREE", name="by_x")
    stock = index_rows(lance.dataset(path), "by_x")

    cli.create(path, "by_x", "x", "btree", "--replace", **SMALL_PAGES)

    table = lance.dataset(path)
    ours = index_rows(table, "by_x")
    assert comparable(ours["values"]) == comparable(stock["values"])
    assert ours.sort_by("ids")["ids"] == stock.sort_by("ids")["ids"]
    assert comparable(ours.sort_by("ids")["values"]) == comparable(stock.sort_by("ids")["values"])
    assert_equals_scan(table, "by_x", "x")


@pytest.mark.parametrize(
    ("values", "first_filter"),
    [
        ([None, None, 3, 8], "x != 5"),
        ([None] * 900, "x IS NULL"),
        ([7] * 890 + [1, 9, None], "x = 7"),
        (list(range(12)), "x >= 0"),
    ],
    ids=["nulls fill the first range", "only nulls", "one hot value", "one row in each fragment"],
)
def test_lopsided_columns_equal_a_scan(cli, tmp_path, values, first_filter):
    path = tables.write(tmp_path, pa.table({"x": pa.array(values, pa.int64())}), fragments=12)
    cli.create(path, "by_x", "x", "btree", **SMALL_PAGES)
    filters = [first_filter, "x != 7", "x < 8", "x > 7", "x IS NULL", "x IS NOT NULL"]
    assert_filters_equal_scan(lance.dataset(path), "by_x", filters)


def awkward_names(folder):
    def numbers(seed):
        return pa.array(np.random.default_rng(seed).integers(0, 300, 600))

    columns = {name: numbers(seed) for seed, name in enumerate(["Vec", "vec", "local name", "MixedCase", "größe"])}
    for seed, name in enumerate("ab", start=10):
        columns[name] = pa.StructArray.from_arrays([numbers(seed), numbers(seed + 10)], ["id", "dotted.name"])
    return tables.write(folder, pa.table(columns))


@pytest.mark.parametrize("column", ["`Vec`", "vec", "b.id", "a.`dotted.name`", "`local name`", "MixedCase", "`größe`"])
def test_the_field_asked_for_is_the_one_indexed(cli, tmp_path, column):
    path = awkward_names(tmp_path)
    cli.create(path, "by_name", column, "btree")
    table = lance.dataset(path)
    assert described(table, "by_name").fields == [table.lance_schema.field(column).id()]
    assert_equals_scan(table, "by_name", column)


def test_a_name_that_fits_two_fields_is_refused(cli, tmp_path):
    path = awkward_names(tmp_path)
    error = cli.create(path, "by_name", "VEC", "btree", expect=BAD_INPUT).stderr
    assert "Vec" in error
    assert "vec" in error
    assert index_names(lance.dataset(path)) == []


@pytest.mark.parametrize(
    ("file_version", "stable_row_ids"),
    [("legacy", False), ("2.0", True), ("2.1", False), ("2.2", False), ("2.2", True)],
)
def test_the_index_holds_while_stock_lance_maintains_the_table(cli, tmp_path, file_version, stable_row_ids):
    rows = tables.events(0, ROWS).select(["id", "label"]).drop_null()
    path = tables.write(tmp_path, rows, data_storage_version=file_version, enable_stable_row_ids=stable_row_ids)
    lance.dataset(path).delete("id % 7 = 0")

    cli.create(path, "by_label", "label", "btree", "--workers", 3, **SMALL_PAGES)

    assert_covered(lance.dataset(path), "by_label", segments=1)
    upkeep.assert_labels_hold(path)


@pytest.mark.parametrize("file_version", ["2.1", "2.2"])
@pytest.mark.parametrize("store", ["local", "s3"])
def test_stock_lance_reads_and_maintains_concatenated_pages(s3, tmp_path, store, file_version):
    rng, count = np.random.default_rng(3), 120_000
    numbers = (rng.integers(-(2**62), 2**62, count) >> rng.integers(0, 40, count)) * (rng.random(count) < 0.7)
    rows = pa.table({"x": pa.array(numbers, mask=rng.random(count) < 0.1)})
    uri = s3.new_uri() if store == "s3" else str(tmp_path / "numbers.lance")
    options = {"data_storage_version": file_version, "storage_options": s3.storage_options()}
    lance.write_dataset(rows, uri, max_rows_per_file=count // 3, **options)

    Cli(s3.environment()).create(uri, "by_x", "x", "btree", build_partitions=2)

    table = s3.open(uri)
    assert_equals_scan(table, "by_x", "x")
    table.delete("x % 5 = 1")
    table.insert(rows.slice(0, 100))
    table.optimize.compact_files()
    table.optimize.optimize_indices()
    assert_equals_scan(s3.open(uri), "by_x", "x")


def test_two_segments_leave_room_for_compaction(cli, tmp_path):
    path = str(tmp_path / "uneven.lance")
    bounds = np.cumsum([0, 10, 300, 20, 150, 5, 400, 60, 90])
    for start, stop in pairwise(bounds):
        lance.write_dataset(tables.events(start, stop), path, mode="append" if start else "create")
    cli.create(path, "by_amount", "amount", "btree", num_segments=2)
    assert_covered(lance.dataset(path), "by_amount", segments=2)

    lance.dataset(path).optimize.compact_files()

    table = lance.dataset(path)
    assert len(table.get_fragments()) == 2
    assert_equals_scan(table, "by_amount", "amount")


def test_an_index_of_an_empty_table_is_filled_by_refresh(cli, tmp_path):
    rows = tables.events(0, 300)
    path = tables.write(tmp_path, rows.slice(0, 0))
    cli.create(path, "by_amount", "amount", "btree")
    lance.dataset(path).insert(rows)
    assert lance.dataset(path).count_rows("amount IS NULL") == rows["amount"].null_count

    cli("refresh", path, "by_amount")

    assert_covered(lance.dataset(path), "by_amount")
    assert_equals_scan(lance.dataset(path), "by_amount", "amount")


@pytest.mark.parametrize("short_rows", [0, 20], ids=["even", "skewed"])
def test_long_values_are_built_and_verified_within_the_budget(tmp_path, short_rows):
    """600 MB of values. The limit is the budget, half as much again, and what an idle JVM takes."""

    def rows(first):
        long = [f"{n * 7919 % 10007} " + "lorem " * 17_000 for n in range(first, first + 250)]
        return pa.record_batch({"s": [*map(str, range(250 * short_rows)), *long]})

    path = str(tmp_path / "long.lance")
    lance.write_dataset(map(rows, range(0, 6000, 250)), path, schema=pa.schema({"s": pa.string()}))
    # From a small process, because a child's peak starts from its parent's.
    code = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL, check=True)\n"
    code += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss // 1024)"
    for arguments in (create_arguments(path, "by_s", "s", "btree"), ["verify", path, "by_s"]):
        command = [DIST / "bin" / "lance-indexer", *arguments, "--memory", "256M", "--workers", 2]
        assert int(run(sys.executable, "-c", code, *command, cwd=tmp_path)) <= 550, arguments[0]
