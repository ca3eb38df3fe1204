"""Builds that are killed, cancelled or overtaken. The proxy picks the very request at which it happens."""

import json
import signal
from concurrent.futures import Future

import pytest

from harness import tables
from harness.answers import (
    assert_covered,
    assert_equals_scan,
    assert_finds_words,
    index_names,
    recall,
    segment_ids,
)
from harness.cli import BAD_INPUT, CONFLICT, FAILED, Cli, create_arguments, finish
from harness.proxy import COMMIT, DATA_READ, INDEX_WRITE, PARTITION_DONE, SEGMENT_DONE, Fault, write_of

ROWS = tables.events(0, 2000)
PARTITIONS = 4
STAGES = {
    "plan": [DATA_READ],
    "split": [write_of(r"/plan\.json$"), DATA_READ],
    "build": [PARTITION_DONE, PARTITION_DONE, INDEX_WRITE],
    "merge": [*[PARTITION_DONE] * PARTITIONS, INDEX_WRITE],
    "commit": [COMMIT],
}
KINDS = {
    "btree": ("amount", {"zone_size": 64}),
    "fts": ("text", {}),
    "ivf_sq": ("vector", {"num_partitions": 2}),
}


@pytest.fixture
def uri(s3):
    return s3.write(ROWS, max_rows_per_file=500)


def create(uri, kind="btree"):
    column, options = KINDS[kind]
    return [*create_arguments(uri, "idx", column, kind, build_partitions=PARTITIONS, **options), "--workers", 1]


def assert_right(table, kind="btree"):
    assert_covered(table, "idx", segments=1)
    if kind == "btree":
        assert_equals_scan(table, "idx", "amount")
    elif kind == "fts":
        assert_finds_words(table, "text", tables.WORDS[:4])
    else:
        assert recall(table, "vector", queries=5) > 0.85


def signal_at(proxy, steps, arguments, number):
    """Runs the command until the signal ends it. From the signal on, the store is out of its reach."""
    process = Future()

    def send():
        process.result().send_signal(number)
        return Fault.RESET

    proxy.at(steps, send, then=Fault.RESET)
    process.set_result(Cli(proxy.s3.environment()).start(*arguments))
    finish(process.result(), expect=-number if number == signal.SIGKILL else 128 + number)
    proxy.rule = lambda _: None


@pytest.mark.parametrize(
    ("kind", "stage", "finished"),
    [
        ("btree", "plan", 0),
        ("btree", "split", 0),
        ("btree", "build", 2),
        ("btree", "merge", 4),
        ("btree", "commit", 4),
        ("fts", "build", 2),
        ("ivf_sq", "build", 2),
    ],
)
def test_a_killed_build_leaves_the_table_whole_and_resumes(s3, proxy, cli_through_proxy, uri, kind, stage, finished):
    signal_at(proxy, STAGES[stage], create(uri, kind), signal.SIGKILL)

    table = s3.open(uri)
    assert table.version == 1
    assert table.to_table() == ROWS
    assert len(proxy.passed(PARTITION_DONE)) == finished

    cli_through_proxy(*create(uri, kind))

    receipts = [request.path for request in proxy.passed(PARTITION_DONE)]
    assert len(receipts) == len(set(receipts)) == PARTITIONS, "a finished partition was built again"
    assert len(proxy.passed(SEGMENT_DONE)) == 1
    assert_right(s3.open(uri), kind)
    folders = {path.split("/")[0] for path in s3.files(f"{uri}/_indices")}
    assert folders == segment_ids(s3.open(uri), "idx"), "the killed attempt's files were left"
    # For a day, nobody can tell the killed task from a slow one, whose later files must be found.
    left = sorted(path.split("/")[-1].split("-")[0] for path in s3.files(f"{uri}/_index_builds"))
    assert left == (["attempt", "decision", "running"] if stage in ("build", "merge") else [])


def test_a_build_killed_just_after_its_commit_is_done(s3, proxy, cli_through_proxy, uri):
    signal_at(proxy, [COMMIT, lambda _: True], create(uri), signal.SIGKILL)

    cli_through_proxy(*create(uri), expect=(0, BAD_INPUT))

    assert s3.open(uri).version == 2
    assert_right(s3.open(uri))


def test_a_cancelled_build_commits_nothing(s3, proxy, uri):
    signal_at(proxy, STAGES["build"], create(uri), signal.SIGTERM)
    assert s3.open(uri).version == 1


def test_a_running_build_redoes_a_segment_whose_rows_changed(s3, proxy, cli_through_proxy, uri):
    def rewrite():
        merge = s3.open(uri).merge_insert("id").when_matched_update_all().write_mode("rewrite_columns")
        merge.execute(tables.events(0, 700, seed=1).select(["id", "amount"]))

    # The commit has checked the table by then, so only the race for the next version can catch this.
    proxy.at([COMMIT], rewrite)
    cli_through_proxy(*create(uri))

    assert s3.open(uri).version == 3
    assert_right(s3.open(uri))


def test_an_index_dropped_during_its_refresh_stays_dropped(s3, proxy, cli_through_proxy, uri):
    table = s3.open(uri)
    table.create_scalar_index("amount", "BTREE", name="idx")
    table.insert(tables.events(2000, 2100))

    proxy.at([COMMIT], lambda: table.drop_index("idx"))
    assert "idx" in cli_through_proxy("refresh", uri, "idx", expect=CONFLICT).stderr

    assert index_names(s3.open(uri)) == []


def test_a_replacement_whose_worker_fails_leaves_the_old_index_answering(s3, proxy, cli_through_proxy, uri):
    s3.open(uri).create_scalar_index("amount", "BTREE", name="idx")

    proxy.rule = lambda request: Fault.REFUSE if INDEX_WRITE(request) and proxy.passed(PARTITION_DONE) else None
    assert "partition 1" in cli_through_proxy(*create(uri), "--replace", expect=FAILED).stderr

    assert s3.open(uri).version == 2
    assert_right(s3.open(uri))


def test_clean_spares_a_running_build(s3, proxy, cli_through_proxy, uri):
    reports = []
    clean = ["clean", uri, "--older-than", "0s", "--json"]

    proxy.at(STAGES["merge"], lambda: reports.append(json.loads(Cli(s3.environment())(*clean).stdout)))
    cli_through_proxy(*create(uri))

    assert reports == [{"builds": [], "files": 0, "bytes": 0}]
    assert_right(s3.open(uri))
