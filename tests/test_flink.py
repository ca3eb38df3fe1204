"""The packaged Flink jars, each alone on a stock distribution."""

import contextlib
import itertools
import json
import random
import re
import threading
import time
import uuid
from collections import Counter
from functools import partial
from operator import itemgetter

import lance
import pytest

from harness import answers
from harness.cli import finish
from harness.flink import session_cluster
from harness.locations import FLINK_LINES
from harness.proxy import COMMIT, INDEX_WRITE, Fault
from harness.s3 import KEY

ROWS = 2000
DIMENSION = 8


@pytest.fixture(scope="module", params=FLINK_LINES)
def cluster(request, tmp_path_factory):
    # One line gets its keys from the table's options, and the other from Flink's configuration.
    settings = {"s3.access-key": KEY.id, "s3.secret-key": KEY.secret} if request.param == "flink-2" else {}
    with session_cluster(request.param, tmp_path_factory.mktemp("flink"), settings=settings) as session:
        yield session


def storage(cluster, s3):
    given = s3.storage_options(None if cluster.line == "flink-2" else KEY)
    return {f"storage.secret.{key}": value for key, value in given.items()}


def lance_table(name, columns, path, options):
    clause = "".join(f", '{key}' = '{value}'" for key, value in {"upkeep.interval": "0s", **options}.items())
    return f"CREATE TABLE {name} ({columns}) WITH ('connector' = 'lance-indexer', 'path' = '{path}'{clause})"


def events_table(name, path, **options):
    options = {"index.by_id.type": "btree", "index.by_id.column": "id", **options}
    return lance_table(name, "id BIGINT, text STRING", path, options)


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


def test_sql_jobs_in_turn_write_to_disk_and_through_faults_to_a_new_table_on_s3_and_read_that(
    cluster, events, s3, proxy, tmp_path
):
    uri, trigger = s3.new_uri(), tmp_path / "trigger"
    faults = proxy.rule = Faults()
    statements = [
        f"""CREATE TABLE numbers (id BIGINT) WITH ('connector' = 'datagen',
            'fields.id.kind' = 'sequence', 'fields.id.start' = '{ROWS}', 'fields.id.end' = '{2 * ROWS - 1}')""",
        events_table("on_disk", events),
        events_table("on_s3", uri, **storage(cluster, proxy.s3)),
        "INSERT INTO on_disk SELECT id, 'new' FROM numbers",
        f"INSERT INTO on_s3 SELECT fail_once(id, '{trigger}'), 'new' FROM numbers",
        events_table("joined", tmp_path / "joined.lance"),
        f"""INSERT INTO joined SELECT s.id, t.text
            FROM (SELECT id, PROCTIME() AS now FROM on_s3 WHERE id < {ROWS + 3}) s
            JOIN on_s3 FOR SYSTEM_TIME AS OF s.now t ON t.id = s.id""",
    ]

    with cluster.start_sql(statements) as client:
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
    joined = lance.dataset(tmp_path / "joined.lance").to_table().sort_by("id")
    assert joined.to_pylist() == [{"id": ROWS + row, "text": "new"} for row in range(3)]


class Shop:
    """A database's table of products, and the changelog that Debezium would make of it."""

    WORDS = ("red", "green", "fox", "owl", "oak", "elm", "tin", "zinc")

    def __init__(self, folder):
        self.folder, self.random, self.ids = folder, random.Random(26), itertools.count()
        self.products, self.events = {}, []
        folder.mkdir()

    def product(self, key):
        pick = self.random
        return {
            "id": key,
            "shop": f"shop {pick.randrange(40)}",
            "price": pick.randrange(100),
            "body": " ".join(pick.choices(self.WORDS, k=pick.randrange(1, 6))),
            "embedding": [pick.randrange(1024) / 1024 for _ in range(DIMENSION)],
        }

    def change(self, before, after):
        self.events.append({"before": before, "after": after, "op": "d" if not after else "u" if before else "c"})
        if before:
            del self.products[before["id"]]
        if after:
            self.products[after["id"]] = after

    def trade(self, inserts, changes):
        for _ in range(inserts):
            self.change(None, self.product(next(self.ids)))
        for _ in range(changes):
            before = self.random.choice(list(self.products.values()))
            self.change(before, self.product(before["id"]) if self.random.random() < 0.8 else None)

    def close_shop(self, name):
        for product in [product for product in self.products.values() if product["shop"] == name]:
            self.change(product, None)

    def spoil_an_update(self):
        """The mirror must skip it and keep the old row. It changes no total."""
        before = next(iter(self.products.values()))
        self.events.append({"before": before, "after": before | {"body": "spoilt", "embedding": [1]}, "op": "u"})
        return before["id"]

    def publish(self):
        hidden = self.folder / ".unfinished"
        hidden.write_text("".join(f"{json.dumps(event)}\n" for event in self.events))
        hidden.rename(self.folder / f"{uuid.uuid4()}.json")
        self.events.clear()

    def rows(self, table):
        if table == "products":
            return sorted(self.products.values(), key=itemgetter("id"))
        by_shop = itertools.groupby(sorted(self.products.values(), key=itemgetter("shop")), itemgetter("shop"))
        prices = {shop: [product["price"] for product in products] for shop, products in by_shop}
        return [{"shop": shop, "products": len(each), "total": sum(each)} for shop, each in prices.items()]


def await_rows(client, open_table, key, rows):
    deadline, found = time.monotonic() + 60, None
    while found != rows:
        assert client.poll() is None, client.communicate()
        assert time.monotonic() < deadline, f"{len(found or ())} rows that are not the source's {len(rows)}"
        time.sleep(0.2)
        with contextlib.suppress(ValueError):
            found = open_table().to_table().sort_by(key).to_pylist()


def test_a_debezium_changelog_and_a_group_by_are_mirrored_to_disk_and_s3(cluster, s3, tmp_path):
    shop = Shop(tmp_path / "changelog")
    product = "id BIGINT, shop STRING, price INT, body STRING, embedding ARRAY<FLOAT>, PRIMARY KEY (id) NOT ENFORCED"
    total = "shop STRING, products BIGINT, total INT, PRIMARY KEY (shop) NOT ENFORCED"
    searched = {
        "vector.embedding.dimension": DIMENSION,
        "index.words.type": "fts",
        "index.words.column": "body",
        "index.nearest.type": "ivf_flat",
        "index.nearest.column": "embedding",
        "index.nearest.num_partitions": 2,
        "sink.on-bad-row": "skip",
    }
    old_files = {"sink.new-table.file-version": "2.0"}
    statements = [
        f"""CREATE TABLE changes ({product}) WITH ('connector' = 'filesystem', 'path' = '{shop.folder.as_uri()}',
            'format' = 'debezium-json', 'source.monitor-interval' = '100ms')"""
    ]
    inserts, tables = [], []
    for name, columns, key, options, query in (
        ("products", product, "id", searched, "SELECT * FROM changes"),
        ("totals", total, "shop", old_files, "SELECT shop, COUNT(*), SUM(price) FROM changes GROUP BY shop"),
    ):
        path, uri = tmp_path / f"{name}.lance", s3.new_uri()
        # Each kind of row id gets one store.
        on_s3 = storage(cluster, s3) | {"sink.new-table.stable-row-ids": "true"}
        statements.append(lance_table(f"{name}_on_disk", columns, path, options))
        statements.append(lance_table(f"{name}_on_s3", columns, uri, options | on_s3))
        inserts += [f"INSERT INTO {name}_on_{store} {query};" for store in ("disk", "s3")]
        tables += [(name, key, partial(lance.dataset, path)), (name, key, partial(s3.open, uri))]
    statements.append(f"EXECUTE STATEMENT SET BEGIN {' '.join(inserts)} END")

    def publish_and_await():
        shop.publish()
        for name, key, open_table in tables:
            await_rows(client, open_table, key, shop.rows(name))

    with cluster.start_sql(statements) as client:
        try:
            shop.trade(inserts=600, changes=100)
            publish_and_await()
            start = len(cluster.log("taskmanager"))
            shop.trade(inserts=50, changes=200)
            shop.close_shop("shop 7")
            publish_and_await()
            shop.trade(inserts=20, changes=30)
            spoilt = shop.spoil_an_update()
            publish_and_await()
            log = cluster.log("taskmanager")[start:]
            cluster.drain()
            finish(client)
        finally:
            client.kill()

    # Left alone, Flink warns of a name collision among the committer's metrics at every checkpoint.
    warnings = Counter(re.findall(r" WARN +(.*)", log))
    assert [warning for warning, count in warnings.items() if count > 1] == []
    assert log.count(f"the row with key (id = {spoilt}): column embedding takes {DIMENSION} elements") == 2
    for name, key, open_table in tables:
        table = open_table()
        assert table.to_table().sort_by(key).to_pylist() == shop.rows(name)
        for index in answers.index_names(table):
            answers.assert_covered(table, index)
        answers.assert_equals_scan(table, f"{key}_key", key)
        if name == "products":
            answers.assert_finds_words(table, "body", [*Shop.WORDS, "spoilt"])
            assert answers.recall(table, "embedding") == 1
        for version in table.versions():
            keys = table.checkout_version(version["version"]).to_table(columns=[key])[key]
            assert len(keys.unique()) == len(keys), f"version {version['version']} of {name} has a key twice"
