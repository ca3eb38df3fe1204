"""Runs after the manual's examples, in their process and their folder. See test_python.py."""

import traceback
import zlib
from datetime import UTC, datetime
from pathlib import Path
from typing import get_type_hints

import lance
import lance_indexer
import numpy as np
import pytest
from lance_indexer import Table
from pyspark.sql import SparkSession
from pyspark.sql.functions import udf

ODD = "it's `odd` \\ ${spark.app.name} :p0 {x}\"; --"


def embed(text):
    """Stands in for the model of retrieval.md, which would need a download: counts of hashed letter triples."""
    triples = (zlib.crc32(text[at : at + 3].lower().encode()) % 384 for at in range(len(text) - 2))
    return np.bincount(list(triples), minlength=384).astype("float32")


def results_have_the_declared_keys(docs):
    for result, declared in (
        (docs.refresh_index("by_id"), lance_indexer.Committed),
        (docs.optimize_index("by_id"), lance_indexer.Committed),
        (docs.maintain(), lance_indexer.Maintained),
        (docs.list_indexes()[0], lance_indexer.IndexInfo),
        (docs.verify_index("by_id"), lance_indexer.Verdict),
        (docs.tune_index("near", 0.5, k=3, queries=8), lance_indexer.Tuned),
        (docs.clean_builds(older_than_hours=1, dry_run=True), lance_indexer.Cleaned),
    ):
        assert result.keys() == get_type_hints(declared).keys()


def searches_equal_brute_force(spark, docs):
    vectors = np.array([row.embedding for row in spark.table("lake.db.docs").orderBy("id").collect()])

    def nearest(query):
        return list(np.argsort(((vectors - query) ** 2).sum(axis=1))[:3])

    for vector in (vectors[5].astype("float32"), list(vectors[6].astype("float32")), (1, 0, -1)):
        hits = docs.search("near", vector=vector, k=np.int64(3), columns="id", nprobes=np.int32(4), ef=None)
        assert [row.id for row in hits.collect()] == nearest(vector)
    by_vector = {"vector_index": "near", "nprobes": 4, "fusion": "weighted", "vector_weight": 1}
    hits = docs.search("words", text="fox", vector=vectors[5], k=2, offset=1, **by_vector)
    assert [row.id for row in hits.collect()] == nearest(vectors[5])[1:]
    queries = spark.table("lake.db.docs").where("id IN (7, 8)")
    pairs = docs.join_neighbours("near", queries, "embedding", k=3, columns=["id"], nprobes=4).collect()
    assert {(row.id, row.neighbour.id) for row in pairs} == {(n, near) for n in (7, 8) for near in nearest(vectors[n])}
    others = docs.join_neighbours("near", queries, "embedding", k=2, exclude_self=True, nprobes=4)
    assert others.columns == [*queries.columns, "neighbour"]
    assert {(row.id, row.neighbour.id) for row in others.collect()} == {
        (n, near) for n in (7, 8) for near in nearest(vectors[n])[1:]
    }
    negated = others.select(udf(lambda n: -n, "long")("neighbour.id")).collect()
    assert sorted(-row[0] for row in negated) == sorted(near for n in (7, 8) for near in nearest(vectors[n])[1:])


def text_stays_text_and_versions_differ(spark):
    stored = lance.dataset("events.lance")
    stored.tags.create(tag := "before", stored.version)
    stored.create_branch("trial")
    events, before = Table.from_location(spark, Path("events.lance").resolve()), datetime.now(UTC)

    def names(table):
        return {index["name"] for index in table.list_indexes()}

    known = names(events)
    assert events.create_index(ODD, "text", "fts")["name"] == ODD
    assert events.search(ODD, text=f"{ODD} fox", k=1000).count() == 334
    for earlier in (events.at(stored.version), events.at(tag), events.at(before), events.on_branch("trial")):
        assert names(earlier) == known
    assert names(events) == known | {ODD}
    events.drop_index(ODD)
    assert names(events) == known


def errors_are_short_and_typed(spark, docs):
    invalid, missing = lance_indexer.InvalidInputError, lance_indexer.NotFoundError

    def collect(hits):
        with lance_indexer.short_errors():
            hits.collect()

    short_queries = spark.sql("SELECT array(1F, 2F) AS q")
    for kind, cause, fail in (
        (missing, "nothing", lambda: Table(spark, "lake.db.nothing").list_indexes()),
        (missing, "by_idd", lambda: docs.search("by_idd", text="fox")),
        (missing, "lance-indexer-spark", lambda: lance_indexer.configure(SparkSession.builder, "nowhere")),
        (lance_indexer.AlreadyExistsError, "by_id", lambda: docs.create_index("by_id", "id", "btree")),
        (invalid, "zone_sise", lambda: docs.create_index("other", "id", "btree", zone_sise=1)),
        (invalid, "3", lambda: collect(docs.search("near", vector=[1, 2]))),
        (invalid, "3", lambda: collect(docs.join_neighbours("near", short_queries, "q"))),
        (invalid, "as of 1", lambda: docs.at(1).maintain()),
        (invalid, "from_location", lambda: Table(spark, "/data/docs.lance")),
        (invalid, "pond", lambda: Table(spark, "pond.db.docs").list_indexes()),
    ):
        with pytest.raises(kind, match=cause) as raised:
            fail()
        assert "\n" not in str(raised.value)
        assert "\tat " not in "".join(traceback.format_exception(raised.value))


def other_connectors_settings_stay():
    builder = SparkSession.builder.config("spark.sql.extensions", "their.Extension").config("spark.jars", "their.jar")
    options = lance_indexer.configure(lance_indexer.configure(builder, "s3://jars/"), "s3://jars", "pond")._options
    assert options["spark.sql.extensions"] == "their.Extension,io.lanceindexer.spark.LanceIndexerExtensions"
    assert options["spark.jars"].startswith("their.jar,s3://jars/lance-indexer-spark-")
    assert options["spark.jars"].count(",") == 1


def run(spark):
    docs = Table(spark, "lake.db.docs")
    results_have_the_declared_keys(docs)
    searches_equal_brute_force(spark, docs)
    text_stays_text_and_versions_differ(spark)
    errors_are_short_and_typed(spark, docs)
    other_connectors_settings_stay()
    print("checked, with Connect:", ".connect." in type(spark).__module__)
    spark.stop()
