"""The packaged Spark jars on stock distributions, with executors in processes of their own and a table on S3.

A cluster takes long to start, so each line has one test that meets every fault in turn.
"""

import itertools
import json
import threading
import time

import lance
import pytest

from harness import manual, tables
from harness.answers import assert_covered, assert_equals_scan
from harness.catalog import rest_catalog
from harness.locations import SPARK_LINES
from harness.proxy import INDEX_WRITE, Fault
from harness.s3 import KEY, NEXT_KEY, REGION
from harness.spark import cluster

SECOND_EXECUTOR = "1000"
KEY_SECONDS = 3
POND_KEY = "spark.sql.catalog.pond.secret.azure_storage_account_key"
# Between them, the two lines meet each fault on each path.
SORTS = (("engine", "native"), ("native", "engine"))


def settings(s3, catalog):
    return {
        "spark.sql.catalog.named": "io.lanceindexer.spark.LanceIndexerCatalog",
        "spark.sql.catalog.named.impl": catalog.implementation,
        **{f"spark.sql.catalog.named.secret.namespace.{name}": value for name, value in catalog.options.items()},
        "spark.sql.catalog.lake": "io.lanceindexer.spark.LanceIndexerCatalog",
        "spark.sql.catalog.pond": "io.lanceindexer.spark.LanceIndexerCatalog",
        POND_KEY: "first-pond-key",
        "spark.hadoop.fs.s3a.endpoint": s3.endpoint,
        "spark.sql.catalog.lake.storage.aws_region": REGION,
        "spark.hadoop.fs.s3a.access.key": KEY.id,
        "spark.hadoop.fs.s3a.secret.key": KEY.secret,
        "spark.speculation": "true",
        "spark.speculation.quantile": 0.75,
        "spark.speculation.multiplier": 1.5,
        "spark.speculation.efficiency.enabled": "false",
        "spark.shuffle.io.maxRetries": 0,
        # Or the executor that is to die may get no build task, when the other holds all the shuffle files.
        "spark.locality.wait": 0,
    }


def at_partition_writes(proxy, *actions):
    """Runs each action in turn, while a request that writes a partition's pages waits."""
    turns = itertools.count()

    def rule(request):
        if INDEX_WRITE(request) and (turn := next(turns)) < len(actions):
            return actions[turn]()
        return None

    proxy.rule = rule


def create(spark, table, column, sort):
    options = f"sort = '{sort}', build_partitions = 4"
    spark.sql(f"CREATE INDEX by_{column} ON lake.`{table}` USING btree ({column}) OPTIONS ({options})")


def build_with_a_stuck_task(spark, proxy, table, sort):
    finished = threading.Event()
    at_partition_writes(proxy, lambda: finished.wait() and Fault.RESET)
    try:
        create(spark, table, "label", sort)
    finally:
        finished.set()


def build_while_an_executor_dies(spark, proxy, table, sort, executor):
    """The first write waits for a second, so that both executors are building when one dies with its shuffle files."""
    killed = threading.Event()

    def wait():
        killed.wait()

    def kill():
        executor.kill()
        killed.set()

    at_partition_writes(proxy, wait, kill)
    create(spark, table, "amount", sort)
    assert killed.is_set()


def read_and_search(spark, table, stock):
    """`stock` is the same table in stock Lance, which builds the indexes and gives the answers."""
    lookup = f"SELECT id FROM lake.`{table}` WHERE amount = 7"
    wanted = stock.to_table(columns=["id"], filter="amount = 7", use_scalar_index=False).to_pylist()
    assert wanted
    assert spark.sql(lookup) == wanted
    assert "Lance indexes: [by_amount]" in spark.sql(f"EXPLAIN {lookup}")[0]["plan"]

    stock.create_index("vector", "IVF_FLAT", name="near", num_partitions=1)
    vector = [0.5] * tables.DIMENSION
    nearest = stock.to_table(columns=["id"], nearest={"column": "vector", "q": vector, "k": 3})["id"].to_pylist()
    options = f"catalog='lake', index='near', vector={vector}, limit=3"
    found = f"spark.read.format('lance_search').options({options}).load({table!r})"
    assert spark(f"[row.id for row in {found}.collect()]") == nearest

    queries = f"spark.sql('SELECT array_repeat(0.5, {tables.DIMENSION}) AS v')"
    actions = f"spark._jvm.io.lanceindexer.spark.IndexActions.on(spark._jsparkSession, {table!r})"
    search = "spark._jvm.io.lanceindexer.Search.neighbours('near').limit(3).select(['id'])"
    joined = f"__import__('pyspark').sql.DataFrame({actions}.joinNeighbours({queries}._jdf, 'v', {search}), spark)"
    assert spark(f"[row.neighbour.id for row in {joined}.collect()]") == nearest


def run_the_manuals_examples(spark, folder):
    lance.write_dataset(manual.rows(), folder / "events.lance").create_scalar_index("id", "BTREE", name="by_id")
    lance.dataset(folder / "events.lance").insert(manual.rows(10))
    docs = lance.write_dataset(manual.rows(), folder / "docs.lance")
    docs.create_index("embedding", "IVF_FLAT", name="near", num_partitions=1)
    script = "\n".join(
        [
            "queries = spark.sql('SELECT 1 AS query_id, array(0.5, -1, 2) AS embedding')",
            *(manual.located(example, folder) for example in manual.blocks("docs/spark.md", "python")),
            *(manual.located(example, folder) for example in manual.blocks("docs/spark-reads.md", "python")),
            *(manual.located(example, folder) for example in manual.blocks("docs/spark-search.md", "python")),
            *(manual.located(example, folder) for example in manual.blocks("docs/spark-joins.md", "python")),
            "assert (len(hits.collect()), len(pairs.collect())) == (20, 5)",
        ]
    )
    spark(f"exec({script!r}, dict(spark=spark))")
    assert_covered(lance.dataset(folder / "events.lance"), "by_id")


def refresh_while_keys_rotate(spark, proxy, table):
    def rotate():
        spark(f"spark.conf.set('fs.s3a.access.key', {NEXT_KEY.id!r})")
        spark(f"spark.conf.set('fs.s3a.secret.key', {NEXT_KEY.secret!r})")
        proxy.rule = lambda request: None if request.key_id == NEXT_KEY.id else Fault.REFUSE
        return Fault.REFUSE

    at_partition_writes(proxy, rotate)
    actions = f"spark._jvm.io.lanceindexer.spark.IndexActions.on(spark._jsparkSession, {table!r})"
    assert spark(f"{actions}.optionsOfCatalog('lake').refresh('by_amount').execute().rows()") == 500
    assert proxy.faulted(Fault.REFUSE)


def build_while_vended_keys_expire(spark, catalog):
    """The executors have no token for the catalog, and the keys that their tasks come with expire under them."""
    catalog.write("db.docs", tables.events(0, 2000), max_rows_per_file=500)
    catalog.read_delay = KEY_SECONDS
    spark.sql("CREATE INDEX by_id ON named.db.docs USING btree (id)")
    catalog.read_delay = 0
    assert catalog.keys_used > 2
    assert catalog.commits == 1
    assert_equals_scan(catalog.open("db.docs"), "by_id", "id")


def set_secrets_in_the_running_session(spark, table):
    """Spark hides a secret that was named at the start. One that is new must stop the work before any job."""
    spark(f"spark.conf.set({POND_KEY!r}, 'second-pond-key')")
    late = "spark.sql.catalog.pond.secret.azure_storage_sas_key"
    spark(f"spark.conf.set({late!r}, 'late-pond-key')")
    for statement in (f"SELECT * FROM lake.`{table}`", f"CREATE INDEX i ON lake.`{table}` USING btree (id)"):
        with pytest.raises(AssertionError, match=f"cannot use {late}"):
            spark.sql(statement)
    spark(f"spark.conf.unset({late!r})")


@pytest.mark.parametrize(("line", "sorts"), list(zip(SPARK_LINES, SORTS, strict=True)))
def test_builds_survive_speculation_a_lost_executor_and_rotated_keys(line, sorts, s3, proxy, tmp_path):
    with (
        rest_catalog(tmp_path, s3=s3, key_seconds=KEY_SECONDS) as catalog,
        cluster(line, tmp_path, settings(proxy.s3, catalog)) as spark,
    ):
        uri = s3.write(tables.events(0, 2000), max_rows_per_file=500)
        table = uri.replace("s3://", "s3a://")
        spark("spark.sparkContext.setLogLevel('INFO')")
        executor = spark.add_executor(SECOND_EXECUTOR)
        while spark.executors() < 2:
            assert executor.poll() is None
            time.sleep(0.1)

        build_with_a_stuck_task(spark, proxy, table, sorts[0])
        assert_equals_scan(s3.open(uri), "by_label", "label")

        build_while_an_executor_dies(spark, proxy, table, sorts[1], executor)
        assert_equals_scan(s3.open(uri), "by_amount", "amount")

        set_secrets_in_the_running_session(spark, table)
        read_and_search(spark, table, s3.open(uri))
        run_the_manuals_examples(spark, tmp_path)
        build_while_vended_keys_expire(spark, catalog)

        s3.open(uri).insert(tables.events(2000, 2500))
        refresh_while_keys_rotate(spark, proxy, table)
        assert_covered(s3.open(uri), "by_amount")
        assert_equals_scan(s3.open(uri), "by_amount", "amount")
        spark.stop()

    events = spark.events()
    ends = [event for event in events if event["Event"] == "SparkListenerTaskEnd"]
    reasons = {(end["Task Info"]["Speculative"], end["Task End Reason"]["Reason"]) for end in ends}
    assert (True, "Success") in reasons
    assert (False, "TaskKilled") in reasons
    assert "ExecutorLostFailure" in {reason for _, reason in reasons}

    shown = "\n".join([*map(json.dumps, events), spark.logs()])
    assert "Lance index by_label" in shown
    for secret in (KEY.id, KEY.secret, NEXT_KEY.id, NEXT_KEY.secret, "-pond-key", *catalog.secrets):
        assert [text for text in shown.splitlines() if secret in text] == []
