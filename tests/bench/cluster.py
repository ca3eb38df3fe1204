"""Keys and vectors by Spark executors in processes of their own, on an S3 server 20 ms away, and a projection."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from statistics import median

import lance

from bench import builders, generated, projection
from bench.builders import INDEX, Builder
from bench.cases import cases
from bench.frame import Figure, Settings
from bench.projection import DELAY_SECONDS
from bench.turns import Job, Runs
from harness.proxy import Proxy, proxy_for
from harness.s3 import S3, seaweedfs

STAGES = ("train", "split", "build", "merge", "copy")


@dataclass(frozen=True)
class Exchange:
    """A request and its reply."""

    method: str
    path: str
    ended: float
    sent: int
    received: int


Traffic = list[list[Exchange]]
"""The exchanges of each build."""


def _meter(proxy: Proxy) -> list[Exchange]:
    """Makes the proxy hold each request back, and list it."""
    exchanges = []

    class Metered(proxy.RequestHandlerClass):
        def forward(self, body: bytes) -> tuple[int, dict[str, str], bytes]:
            time.sleep(DELAY_SECONDS)
            status, headers, reply = super().forward(body)
            exchanges.append(Exchange(self.command, self.path, time.perf_counter(), len(body), len(reply)))
            # The proxy's own list would hold every byte that was written.
            proxy.seen.clear()
            return status, headers, reply

    proxy.RequestHandlerClass = Metered
    return exchanges


def _build(settings: Settings, s3: S3, job: Job, spark: Builder, exchanges: list[Exchange]) -> tuple[Runs, Traffic]:
    with generated.table(settings, job.generate, job.rows) as path:
        table = lance.dataset(path)
        uri = s3.write(table.to_table(), max_rows_per_file=table.get_fragments()[0].count_rows())
    runs, traffic = Runs(), []
    for _ in range(settings.runs):
        exchanges.clear()
        runs.builds.append(spark.create(uri, job.column, job.kind, **job.options))
        traffic.append(exchanges.copy())
        with builders.thread_pool(settings, **s3.environment()) as verifier:
            verifier.verify(uri)
        s3.open(uri).drop_index(INDEX)
    return runs, traffic


def _planning_seconds(build: list[Exchange]) -> float:
    """From the first read of data until the plan is written: the sampling of bounds, or the training."""
    began = next(exchange.ended for exchange in build if "/data/" in exchange.path)
    planned = next(exchange.ended for exchange in build if exchange.method == "PUT" and "/plan.json" in exchange.path)
    return planned - began + DELAY_SECONDS


def _measured(job: Job, runs: Runs, traffic: Traffic) -> Figure:
    def mebibytes(size: Callable[[Exchange], int]) -> str:
        return f"{median(sum(map(size, build)) for build in traffic) / 2**20:,.0f} MiB"

    cells = {"Index": f"`{job.kind}`", "Rows": f"{job.rows:,}", "Build time": f"{runs.seconds:.1f} s"}
    cells["Outside jobs"] = f"{runs.stage_seconds('driver'):.1f} s"
    cells["Planning"] = f"{median(map(_planning_seconds, traffic)):.1f} s"
    for stage in STAGES:
        cells[f"{stage.capitalize()} tasks"] = f"{seconds:.1f} s" if (seconds := runs.stage_seconds(stage)) else ""
    cells["Requests"] = f"{median(map(len, traffic)):,.0f}"
    cells["Sent"], cells["Received"] = mebibytes(attrgetter("sent")), mebibytes(attrgetter("received"))
    return Figure("cluster", cells)


def run(settings: Settings) -> Iterator[Figure]:
    # The S3 clients of this process must not ask the machine who it is.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    server = settings.scratch / "s3"
    server.mkdir()
    master = f"local-cluster[{len(builders.CORES)},1,1024]"
    with (
        seaweedfs(server) as s3,
        proxy_for(s3) as proxy,
        builders.spark(settings, master, proxy.s3.storage_options()) as spark,
    ):
        exchanges, keys = _meter(proxy), Job(generated.ids, settings.rows, "id", "btree")
        # This warms the JVMs up.
        _build(replace(settings, runs=1), s3, replace(keys, rows=-(-keys.rows // 20)), spark, exchanges)
        for job, project in ((keys, projection.of_keys), (cases(settings)["sq_8192"].job, projection.of_vectors)):
            runs, traffic = _build(settings, s3, job, spark, exchanges)
            yield _measured(job, runs, traffic)
            yield from project(job, runs, median(map(_planning_seconds, traffic)))
