"""`list`, `optimize`, `verify`, `drop` and `clean`."""

import json
import os
import shutil
import time
from pathlib import Path

import lance

from harness import tables
from harness.answers import assert_covered, assert_equals_scan, described, index_names, recall, segment_ids
from harness.cli import CONFLICT, FAILED


def test_list_agrees_with_stock_lance(cli, events):
    cli.create(events, "by_amount", "amount", "btree", zone_size=128, num_segments=2)
    table = lance.dataset(events)
    table.create_scalar_index("text", "INVERTED", name="by_text", with_position=True)
    table.insert(tables.events(2000, 2100))

    listed = {index["name"]: index for index in json.loads(cli("list", events, "--json").stdout)}

    assert sorted(listed) == index_names(table)
    for name, kind, column, option in (
        ("by_amount", "btree", "amount", ("zone_size", "128")),
        ("by_text", "fts", "text", ("with_position", "true")),
    ):
        index = listed[name]
        assert (index["index_type"], index["column"]) == (kind, column)
        assert option in index["options"].items()
        assert {segment["uuid"] for segment in index["segments"]} == segment_ids(table, name)
        assert index["size_bytes"] == described(table, name).total_size_bytes
        assert (index["indexed_rows"], index["unindexed_rows"]) == (2000, 100)


def test_refresh_with_nothing_to_do_makes_no_version(cli, events):
    lance.dataset(events).create_scalar_index("amount", "BTREE", name="idx")
    assert json.loads(cli("refresh", events, "idx", "--json").stdout)["changed"] is False
    assert lance.dataset(events).version == 2


def test_optimize_joins_small_segments_and_keeps_the_large_one(cli, events):
    table = lance.dataset(events)
    table.create_scalar_index("amount", "BTREE", name="idx")
    large = segment_ids(table, "idx")
    for start in range(2000, 2300, 50):
        table.insert(tables.events(start, start + 50))
        table.optimize.optimize_indices(num_indices_to_merge=0)
    assert_covered(table, "idx", segments=7)
    table.insert(tables.events(2300, 2350))

    cli("optimize", events, "idx")

    table = lance.dataset(events)
    assert_covered(table, "idx")
    assert large < segment_ids(table, "idx")
    assert len(segment_ids(table, "idx")) <= 3
    assert_equals_scan(table, "idx", "amount")


def test_optimize_retrains_a_vector_index(cli, events):
    lance.dataset(events).create_index("vector", "IVF_FLAT", name="idx", num_partitions=2, metric="cosine")
    lance.dataset(events).insert(tables.events(2000, 2500))

    cli("optimize", events, "idx", "--with", "retrain=true", "--with", "num_partitions=5")

    table = lance.dataset(events)
    assert_covered(table, "idx", segments=1)
    assert table.stats.index_stats("idx")["indices"][0]["num_partitions"] == 5
    assert recall(table, "vector", "cosine") == 1


def test_verify_exits_1_for_an_index_of_other_rows(cli, events, tmp_path):
    def index_folder(path):
        lance.dataset(path).create_scalar_index("id", "BTREE", name="idx")
        (segment,) = segment_ids(lance.dataset(path), "idx")
        return Path(path, "_indices", segment)

    folder = index_folder(events)
    cli("verify", events, "idx")
    shutil.copytree(index_folder(tables.write(tmp_path / "other", tables.events(1, 2001))), folder, dirs_exist_ok=True)

    assert json.loads(cli("verify", events, "idx", "--json", expect=FAILED).stdout)["faults"]


def test_drop_removes_only_the_named_index(cli, events):
    for column in ("id", "amount"):
        lance.dataset(events).create_scalar_index(column, "BTREE", name=column)
    cli("drop", events, "id")
    assert index_names(lance.dataset(events)) == ["amount"]


def test_clean_removes_an_abandoned_build_and_nothing_else(cli, events, tmp_path):
    def files():
        return {path for path in Path(events).rglob("*") if path.is_file()}

    cli.create(events, "kept", "amount", "btree")
    needed = files()
    saved = tmp_path / "build.json"
    cli.create(events, "abandoned", "text", "fts", "--no-commit", saved)
    abandoned = files() - needed
    two_hours_ago = time.time() - 7200
    for path in files():
        os.utime(path, (two_hours_ago, two_hours_ago))

    assert json.loads(cli("clean", events, "--json").stdout)["builds"] == [], "the default age is a day"
    foreseen = json.loads(cli("clean", events, "--older-than", "1h", "--dry-run", "--json").stdout)
    size = sum(path.stat().st_size for path in abandoned)
    assert foreseen == {"builds": ["abandoned"], "files": len(abandoned), "bytes": size}

    assert json.loads(cli("clean", events, "--older-than", "1h", "--json").stdout) == foreseen
    assert files() == needed
    cli("commit", saved, expect=CONFLICT)
    assert index_names(lance.dataset(events)) == ["kept"]
    assert_equals_scan(lance.dataset(events), "kept", "amount")


def test_list_names_the_damage_that_refresh_mends(cli, events):
    def state():
        (index,) = json.loads(cli("list", events, "--json").stdout)
        return index["state"], index["cause"]

    cli.create(events, "idx", "amount", "btree")
    lance.dataset(events).insert(tables.events(2000, 2100))
    assert state() == ("behind", None)
    lance.dataset(events).optimize.compact_files(defer_index_remap=True, target_rows_per_fragment=1000)
    lance.dataset(events).optimize.compact_files()

    damaged, cause = state()
    assert damaged == "damaged"
    assert f"idx is damaged: {cause}" in cli("list", events).stdout

    cli("refresh", events, "idx")
    assert state() == ("current", None)
    assert_equals_scan(lance.dataset(events), "idx", "amount")
