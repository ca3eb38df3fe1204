"""Spark's NEAREST BY through an index, against Spark's own plan."""

from collections.abc import Iterator
from statistics import median
from typing import Any

import lance
import pyarrow as pa

from bench import builders, generated
from bench.frame import Figure, Settings

QUERIES = 1000
K = 10
FEW, MORE = 2, 22
"""Spark's own plan is timed on these numbers of queries. The difference leaves out its one scan of the table."""
FEWEST_ROWS = 4000
CASES = ({}, {"nprobes": 20}, {"nprobes": 20, "refine_factor": 10})
OPTIONS = "spark.lance_indexer.nearest"


def _figure(plan: str, rows: int, seconds: str, recall: float, gain: str) -> Figure:
    cells = {"Plan": plan, "Rows": f"{rows:,}", f"{QUERIES:,} queries": seconds, "Recall": f"{recall:.2f}"}
    return Figure("nearest", {**cells, "Against Spark's": gain})


def run(settings: Settings) -> Iterator[Figure]:
    rows, asked = max(settings.vectors, FEWEST_ROWS), settings.scratch / "queries.lance"
    vectors = generated.vectors(rows, rows + QUERIES)["vector"]
    lance.write_dataset(pa.table({"n": range(QUERIES), "vector": vectors}), asked)
    with generated.table(settings, generated.vectors, rows) as path:
        with builders.thread_pool(settings) as pool:
            pool.create(path, "vector", "ivf_pq")
        with builders.spark_application(settings, "local[*]", "bench.spark_queries") as spark:

            def sql(statement: str) -> dict[str, Any]:
                return builders.ask(spark, {"sql": statement})

            def join(mode: str, queries: int) -> str:
                return (
                    f"SELECT n, d._rowid FROM (SELECT * FROM lake.`{asked}` WHERE n < {queries}) q JOIN lake.`{path}` d"
                    f" {mode} NEAREST {K} BY DISTANCE vector_l2_distance(q.vector, d.vector)"
                )

            _, few, more = (sql(join("EXACT", queries)) for queries in (FEW, FEW, MORE))
            own = few["seconds"] + (more["seconds"] - few["seconds"]) / (MORE - FEW) * (QUERIES - FEW)
            right = set(map(tuple, more["rows"]))
            timed = f"{own:,.0f} s, from {few['seconds']:.1f} s for {FEW} and {more['seconds']:.1f} s for {MORE}"
            yield _figure("Spark's own", rows, timed, 1, "")
            for options in CASES:
                for name, value in options.items():
                    sql(f"SET {OPTIONS}.{name} = {value}")
                if f"Lance index {builders.INDEX}" not in str(sql(f"EXPLAIN {join('APPROX', QUERIES)}")["rows"]):
                    raise RuntimeError("the index does not serve the join")
                _, *runs = (sql(join("APPROX", QUERIES)) for _ in range(1 + settings.runs))
                seconds = median(run["seconds"] for run in runs)
                recall = len(right & set(map(tuple, runs[0]["rows"]))) / len(right)
                plan = ", ".join(["`ivf_pq`", *(f"`{name}={value}`" for name, value in options.items())])
                yield _figure(plan, rows, f"{seconds:.1f} s", recall, f"{own / seconds:,.0f}x as fast")
