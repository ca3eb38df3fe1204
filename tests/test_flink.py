"""The packaged Flink jars, each alone on a stock distribution."""

import contextlib
import itertools
import threading
import time

import lance
import pytest

from harness import answers
from harness.cli import finish
from harness.flink import session_cluster
from harness.locations import FLINK_LINES
from harness.proxy import COMMIT, INDEX_WRITE, Fault
from harness.s3 import KEY

ROWS = 2000


def events_table(name, path, **options):
    options = {"index.by_id.type": "btree", "index.by_id.column": "id", "upkeep.interval": "0s", **options}
    clause = "".join(f", '{key}' = '{value}'" for key, value in options.items())
    return (
        f"CREATE TABLE {name} (id BIGINT, text STRING) WITH ('connector' = 'lance-indexer', 'path' = '{path}'{clause})"
    )


def await_appends(s3, uri, client, count):
    """Waits until the table has been seen to grow that often."""
    sizes = {0}
    while len(sizes) <= count and client.poll() is None:
        with contextlib.suppress(ValueError):
            sizes.add(s3.open(uri).count_rows())
        time.sleep(0.1)


class Faults:
    """Loses the reply to the first append, and holds every write of an index until it is released."""

    def __init__(self):
        self.commits = itertools.count(1)
        self.holding, self.released = threading.Event(), threading.Event()

    def __call__(self, request):
        if INDEX_WRITE(request):
            self.holding.set()
            self.released.wait()
        # The first commit to name a data file is the first append.
        is_append = COMMIT(request) and b".lance" in request.body
        return Fault.DROP_REPLY if is_append and next(self.commits) == 1 else None


@pytest.mark.parametrize("line", FLINK_LINES)
def test_two_sql_jobs_in_turn_write_to_disk_and_through_faults_to_a_new_table_on_s3(line, events, s3, proxy, tmp_path):
    uri, trigger = s3.new_uri(), tmp_path / "trigger"
    # One line gets its keys from the table's options, and the other from Flink's configuration.
    settings = {"s3.access-key": KEY.id, "s3.secret-key": KEY.secret} if line == "flink-2" else {}
    given = proxy.s3.storage_options(None if settings else KEY)
    storage = {f"storage.secret.{key}": value for key, value in given.items()}
    faults = proxy.rule = Faults()
    statements = [
        f"""CREATE TABLE numbers (id BIGINT) WITH ('connector' = 'datagen',
            'fields.id.kind' = 'sequence', 'fields.id.start' = '{ROWS}', 'fields.id.end' = '{2 * ROWS - 1}')""",
        events_table("on_disk", events),
        events_table("on_s3", uri, **storage),
        "INSERT INTO on_disk SELECT id, 'new' FROM numbers",
        f"INSERT INTO on_s3 SELECT fail_once(id, '{trigger}'), 'new' FROM numbers",
    ]

    with session_cluster(line, tmp_path, settings=settings) as cluster, cluster.start_sql(statements) as client:
        try:
            while not faults.holding.wait(0.1) and client.poll() is None:
                pass
            await_appends(s3, uri, client, 3)
            faults.released.set()
            trigger.touch()
            finish(client)
        finally:
            faults.released.set()
            client.kill()
        logs = cluster.log("jobmanager") + cluster.log("taskmanager")

    assert "a failure that the test asked for" in logs
    assert len(proxy.faulted(Fault.DROP_REPLY)) == 1
    assert KEY.secret not in logs
    for table, first in ((lance.dataset(events), 0), (s3.open(uri), ROWS)):
        assert sorted(table.to_table(columns=["id"])["id"].to_pylist()) == list(range(first, 2 * ROWS))
        answers.assert_covered(table, "by_id")
        answers.assert_equals_scan(table, "by_id", "id")
