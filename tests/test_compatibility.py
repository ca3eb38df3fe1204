"""Indexes outlive releases: this code reads those of earlier ones, and a newer Lance reads those of this one."""

import json
import shutil
import sys

import lance
import pytest
from lance.file import LanceFileReader

from harness import every_kind, scalar_upkeep, tables, upkeep
from harness.answers import assert_covered, assert_equals_scan, assert_finds_words, recall, segment_ids
from harness.cli import run
from harness.locations import ROOT, distribution

# Never written again. Release 0.1.0 indexed events 0 to 179 in three partitions; then pylance 14.0.2 deleted four
# rows and appended twenty.
FROZEN = ROOT / "tests" / "frozen" / "indexed-0.1.0.lance"
FROZEN_KINDS = {"by_amount": "btree", "near": "ivf_sq", "words": "fts"}

# Six workers' partitions of `label` in events 0 to 399, which reached their shared file in another order.
OUT_OF_ORDER = ROOT / "tests" / "frozen" / "pages-out-of-order.lance"


def assert_stock_lance_reads(path):
    table = lance.dataset(path)
    assert_equals_scan(table, "by_amount", "amount")
    assert_finds_words(table, "text", tables.WORDS[:4])
    assert recall(table, "vector", queries=5) > 0.8


def in_newest_pylance(module, function, path):
    newest = distribution("newest-pylance")
    script = f"import sys, lance, {module}; {module}.{function}(sys.argv[1]); print(lance.__version__)"
    version = run(sys.executable, "-c", script, path, cwd=ROOT / "tests", environment={"PYTHONPATH": newest})
    assert newest.name == f"pylance-{version.strip()}"
    assert version.strip() != lance.__version__


@pytest.fixture
def frozen(tmp_path):
    return shutil.copytree(FROZEN, tmp_path / "table.lance")


def test_a_frozen_table_is_listed_and_searched(cli, frozen):
    listed = {index["name"]: index for index in json.loads(cli("list", frozen, "--json").stdout)}
    assert {name: index["index_type"] for name, index in listed.items()} == FROZEN_KINDS
    assert {(index["indexed_rows"], index["unindexed_rows"]) for index in listed.values()} == {(176, 20)}
    assert listed["by_amount"]["options"] == {"zone_size": "32"}
    assert_stock_lance_reads(frozen)

    def found(*query):
        return [json.loads(row)["id"] for row in cli("search", frozen, *query, "--select", "id").stdout.splitlines()]

    rows = lance.dataset(frozen).to_table().to_pylist()
    with_word = [row["id"] for row in rows if "kelt" in (row["text"] or "").split()]
    assert with_word
    assert sorted(found("words", "--text", "kelt", "--limit", 200)) == with_word
    assert found("near", "--vector", rows[99]["vector"], "--limit", 1, "--with", "nprobes=2") == [rows[99]["id"]]


def test_a_frozen_table_is_verified_and_refreshed(cli, frozen):
    for name in FROZEN_KINDS:
        old = segment_ids(lance.dataset(frozen), name)
        cli("verify", frozen, name)
        cli("refresh", frozen, name)
        assert_covered(lance.dataset(frozen), name)
        assert old < segment_ids(lance.dataset(frozen), name), "the frozen segment was rebuilt"
    assert_stock_lance_reads(frozen)


def test_both_releases_of_pylance_read_each_kind(cli, tmp_path):
    path = tables.write(tmp_path, every_kind.rows())
    for kind, (_, options) in every_kind.KINDS.items():
        cli.create(path, kind, f"{kind}_column", kind, build_partitions=3, **options)
    lance.dataset(path).delete("id % 11 = 0")

    every_kind.assert_read_rightly(path)

    in_newest_pylance("harness.every_kind", "assert_read_rightly", path)


def test_both_releases_of_pylance_maintain_the_scalar_kinds(cli, tmp_path):
    path = tables.write(tmp_path, scalar_upkeep.rows())
    for kind in scalar_upkeep.FILTERS:
        cli.create(path, kind, f"{kind}_column", kind, build_partitions=3, **every_kind.KINDS[kind][1])
    newest = shutil.copytree(path, tmp_path / "newest.lance")

    scalar_upkeep.assert_filters_hold(path)

    in_newest_pylance("harness.scalar_upkeep", "assert_filters_hold", newest)


def test_both_releases_of_pylance_maintain_pages_that_are_out_of_order(tmp_path):
    (pages,) = OUT_OF_ORDER.glob("_indices/*/page_data.lance")
    for column in LanceFileReader(str(pages)).metadata().columns:
        offsets = [page.buffers[0].position for page in column.pages]
        assert offsets != sorted(offsets)

    upkeep.assert_labels_hold(shutil.copytree(OUT_OF_ORDER, tmp_path / "pinned.lance"))
    in_newest_pylance("harness.upkeep", "assert_labels_hold", shutil.copytree(OUT_OF_ORDER, tmp_path / "newest.lance"))
