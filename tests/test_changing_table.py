"""Stock Lance changes the table between `create --no-commit` and `commit`."""

from datetime import timedelta
from pathlib import Path

import lance
import pyarrow as pa
import pytest

from harness import tables
from harness.answers import (
    assert_covered,
    assert_equals_scan,
    assert_finds_words,
    index_names,
    recall,
    segment_ids,
    uncovered_fragments,
)
from harness.cli import BAD_INPUT, CONFLICT, FAILED

COLUMNS = {"btree": "amount", "fts": "text", "ivf_flat": "vector"}


def build_without_commit(cli, path, kind="btree", *flags):
    saved = f"{path}.build"
    cli.create(path, "idx", COLUMNS[kind], kind, "--no-commit", saved, *flags)
    return saved


def assert_answers_as_the_rows_do(path, kind):
    table = lance.dataset(path)
    if kind == "btree":
        assert_equals_scan(table, "idx", "amount")
    elif kind == "fts":
        assert_finds_words(table, "text", tables.WORDS[:8])
    else:
        assert recall(table, "vector") == 1


@pytest.mark.parametrize("stable_row_ids", [False, True], ids=["addresses", "stable row ids"])
@pytest.mark.parametrize("kind", COLUMNS)
def test_everyday_writes_never_fail_a_commit(cli, tmp_path, kind, stable_row_ids):
    path = tables.write(tmp_path, tables.events(0, 2000), enable_stable_row_ids=stable_row_ids)
    saved = build_without_commit(cli, path, kind)
    table = lance.dataset(path)
    assert table.version == 1
    table.insert(tables.events(2000, 2200))
    table.delete("id % 13 = 0")
    table.merge_insert("id").when_matched_update_all().execute(tables.events(600, 700, seed=1))
    table.add_columns({"next_id": "id + 1"})
    table.cleanup_old_versions(timedelta(0))

    cli("commit", saved)
    assert_answers_as_the_rows_do(path, kind)
    assert uncovered_fragments(lance.dataset(path), "idx").isdisjoint(range(4))

    cli("refresh", path, "idx")
    assert_covered(lance.dataset(path), "idx")
    assert_answers_as_the_rows_do(path, kind)


def rewrite_column(table, column):
    update = table.merge_insert("id").when_matched_update_all().write_mode("rewrite_columns")
    update.execute(tables.events(500, 600, seed=1).select(["id", column]))


def drop_and_add_column(table, column):
    table.drop_columns([column])
    table.add_columns({column: "id * 3"})


DISRUPTIONS = {
    "column rewritten": ("fts", rewrite_column),
    "compacted": ("ivf_flat", lambda table, _: table.optimize.compact_files()),
    "overwritten": ("btree", lambda table, _: table.insert(tables.events(0, 2000, seed=1), mode="overwrite")),
    "column cast": ("btree", lambda table, column: table.alter_columns({"path": column, "data_type": pa.int32()})),
    "column dropped and added": ("btree", drop_and_add_column),
    "deleted rows restored": ("btree", lambda table, _: table.checkout_version(1).restore()),
}


@pytest.mark.parametrize(("kind", "disrupt"), DISRUPTIONS.values(), ids=DISRUPTIONS)
def test_a_build_that_no_longer_holds_is_refused_and_can_be_run_again(cli, events, kind, disrupt):
    lance.dataset(events).delete("id % 5 = 0")
    saved = build_without_commit(cli, events, kind)
    disrupt(lance.dataset(events), COLUMNS[kind])
    version = lance.dataset(events).version

    error = cli("commit", saved, expect=CONFLICT).stderr

    assert "fragment" in error or COLUMNS[kind] in error
    assert lance.dataset(events).version == version
    cli.create(events, "idx", COLUMNS[kind], kind)
    assert_covered(lance.dataset(events), "idx")
    assert_answers_as_the_rows_do(events, kind)


def test_a_repeated_commit_changes_nothing_and_a_dropped_index_stays_dropped(cli, events):
    saved = build_without_commit(cli, events)
    cli("commit", saved)
    table = lance.dataset(events)
    table.insert(tables.events(2000, 2100))
    table.cleanup_old_versions(timedelta(0))

    cli("commit", saved)
    assert lance.dataset(events).version == table.version
    assert_answers_as_the_rows_do(events, "btree")

    table.drop_index("idx")
    cli("commit", saved, expect=(0, CONFLICT))
    assert index_names(lance.dataset(events)) == []


def test_a_replacement_whose_files_are_gone_leaves_the_old_index_answering(cli, events):
    lance.dataset(events).create_scalar_index("amount", "BTREE", name="idx")
    old = segment_ids(lance.dataset(events), "idx")
    saved = build_without_commit(cli, events, "btree", "--replace")
    lance.dataset(events).insert(tables.events(2000, 2100))
    lance.dataset(events).cleanup_old_versions(timedelta(0), delete_unverified=True)

    cli("commit", saved, expect=(FAILED, CONFLICT))

    assert segment_ids(lance.dataset(events), "idx") == old
    assert_answers_as_the_rows_do(events, "btree")


def test_a_damaged_saved_build_is_refused(cli, events):
    saved = Path(build_without_commit(cli, events))
    intact = saved.read_text()
    assert '"idx"' in intact
    for damaged in (intact[: len(intact) // 2], intact.replace('"idx"', '"other"'), ""):
        saved.write_text(damaged)
        assert "saved build" in cli("commit", saved, expect=BAD_INPUT).stderr
    assert lance.dataset(events).version == 1
