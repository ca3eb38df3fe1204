"""Spark's NEAREST BY through an index, against Spark's own plan."""

from collections.abc import Iterator
from statistics import median
from typing import Any

import lance
import numpy as np
import pyarrow as pa

from bench import builders, generated
from bench.frame import Figure, Settings

QUERIES = 1000
K = 10
FEW, MORE = 2, 8
"""Spark's own plan takes seconds for each query, so it is timed on so few. The difference has no fixed costs."""
JUDGED = 100
FEWEST_ROWS = 4000
CASES = ({}, {"nprobes": 20}, {"nprobes": 20, "refine_factor": 10})
OPTIONS = "spark.lance_indexer.nearest"


def _figure(plan: str, rows: int, seconds: str, recall: float, gain: str) -> Figure:
    cells = {"Plan": plan, "Rows": f"{rows:,}", f"{QUERIES:,} queries": seconds, "Recall": f"{recall:.2f}"}
    return Figure("nearest", {**cells, "Against Spark's": gain})


def _nearest(path: str, queries: pa.FixedSizeListArray) -> set[tuple[int, int]]:
    """Each query's place with the id of each of its nearest rows. The vectors have unit length."""
    asked = queries.flatten().to_numpy().reshape(len(queries), -1)
    ids, products = [], []
    for batch in lance.dataset(path).to_batches(with_row_id=True):
        ids.append(batch["_rowid"].to_numpy())
        products.append(asked @ batch["vector"].flatten().to_numpy().reshape(len(batch), -1).T)
    best = np.concatenate(ids)[np.argpartition(-np.hstack(products), K)[:, :K]]
    return {(query, int(row)) for query, rows in enumerate(best) for row in rows}


def run(settings: Settings) -> Iterator[Figure]:
    rows, asked = max(settings.vectors, FEWEST_ROWS), settings.scratch / "queries.lance"
    vectors = generated.vectors(rows, rows + QUERIES)["vector"]
    lance.write_dataset(pa.table({"n": range(QUERIES), "vector": vectors}), asked)
    with generated.table(settings, generated.vectors, rows) as path:
        right = _nearest(path, vectors[:JUDGED])
        with builders.thread_pool(settings) as pool:
            pool.create(path, "vector", "ivf_pq")
        with builders.spark_application(settings, "local[*]", "bench.spark_queries") as spark:

            def sql(statement: str) -> dict[str, Any]:
                return builders.ask(spark, {"sql": statement})

            def join(mode: str, queries: int, among: str = f"lake.`{path}`") -> str:
                return (
                    f"SELECT q.n, d._rowid FROM (SELECT * FROM lake.`{asked}` WHERE n < {queries}) q JOIN {among} d"
                    f" {mode} NEAREST {K} BY DISTANCE vector_l2_distance(q.vector, d.vector)"
                )

            def recall(answer: dict[str, Any], queries: int) -> float:
                return len(right & set(map(tuple, answer["rows"]))) / (queries * K)

            sql(join("EXACT", 10, f"lake.`{asked}`"))
            few, more = sql(join("EXACT", FEW)), sql(join("EXACT", MORE))
            own = few["seconds"] + (more["seconds"] - few["seconds"]) / (MORE - FEW) * (QUERIES - FEW)
            timed = f"{own:,.0f} s, from {few['seconds']:.1f} s for {FEW} and {more['seconds']:.1f} s for {MORE}"
            yield _figure("Spark's own", rows, timed, recall(more, MORE), "")
            for options in CASES:
                for name, value in options.items():
                    sql(f"SET {OPTIONS}.{name} = {value}")
                if f"Lance index {builders.INDEX}" not in str(sql(f"EXPLAIN {join('APPROX', QUERIES)}")["rows"]):
                    raise RuntimeError("the index does not serve the join")
                _, *runs = (sql(join("APPROX", QUERIES)) for _ in range(1 + settings.runs))
                seconds = median(run["seconds"] for run in runs)
                plan = ", ".join(["`ivf_pq`", *(f"`{name}={value}`" for name, value in options.items())])
                yield _figure(plan, rows, f"{seconds:.1f} s", recall(runs[0], JUDGED), f"{own / seconds:,.0f}x as fast")
