"""A Spark join on an indexed key, beside the same join without pruning."""

from collections.abc import Iterator
from statistics import median
from typing import Any

import lance
import numpy as np

from bench import builders, generated
from bench.frame import Figure, Settings

KEYS = (3, 1000, 100_000)
PRUNING = "spark.sql.optimizer.dynamicPartitionPruning.enabled"


def run(settings: Settings) -> Iterator[Figure]:
    with generated.table(settings, generated.keys, settings.rows) as path:
        with builders.thread_pool(settings) as pool:
            pool.create(path, "id", "btree")
        with builders.spark_application(settings, "local[*]", "bench.spark_queries") as spark:

            def sql(statement: str) -> dict[str, Any]:
                return builders.ask(spark, {"sql": statement})

            def timed(query: str, pruning: bool) -> tuple[float, list[int]]:
                sql(f"SET {PRUNING} = {pruning}")
                if (builders.INDEX in str(sql(f"EXPLAIN {query}")["rows"])) != pruning:
                    raise RuntimeError(f"the plan does not follow {PRUNING} = {pruning}")
                _, *runs = (sql(query) for _ in range(1 + settings.runs))
                return median(run["seconds"] for run in runs), runs[0]["rows"][0]

            for count in (count for count in KEYS if count < settings.rows):
                wanted = settings.scratch / f"{count}.lance"
                rows = np.sort(np.random.default_rng(count).choice(settings.rows, count, replace=False))
                lance.write_dataset(lance.dataset(path).take(rows, ["id"]), wanted)
                query = f"SELECT count(*), sum(hash(t.*)) FROM lake.`{path}` t JOIN lake.`{wanted}` k ON t.id = k.id"
                (scan, right), (pruned, found) = timed(query, False), timed(query, True)
                if found != right or found[0] != count:
                    raise RuntimeError(f"the pruned join of {count} keys gave {found}, and the scan {right}")
                result = f"{scan / pruned:.1f}x as fast" if pruned < scan else f"{pruned / scan:.1f}x the time"
                cells = {"Keys": f"{count:,}", "Rows": f"{settings.rows:,}", "Pruned": f"{pruned:.2f} s"}
                yield Figure("joins", {**cells, "Scan": f"{scan:.2f} s", "Result": result})
