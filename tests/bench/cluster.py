"""A B-tree by Spark executors in processes of their own, on an S3 server that is 20 ms away, and a projection."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

import lance

from bench import builders, generated
from bench.builders import INDEX, Builder
from bench.frame import Figure, Settings
from bench.turns import Runs
from harness.proxy import Proxy, proxy_for
from harness.s3 import S3, seaweedfs

DELAY_SECONDS = 0.02
PROJECTED_ROWS = 10**10
PROJECTED_CORES = (100, 1000)
SEGMENT_ROWS = 10**9
"""The rows that a plan gives to one segment, and so to one task that samples and one that merges."""
LARGEST_PARTITION = 2**25
PARTITIONS_PER_CORE = 2


@dataclass(frozen=True)
class Exchange:
    """A request and its reply."""

    method: str
    path: str
    ended: float
    sent: int
    received: int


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


def _build(settings: Settings, s3: S3, uri: str, verifier: Builder) -> tuple[Runs, list[list[Exchange]]]:
    runs, traffic = Runs(), []
    master = f"local-cluster[{len(builders.CORES)},1,1024]"
    with proxy_for(s3) as proxy, builders.spark(settings, master, proxy.s3.storage_options()) as spark:
        exchanges = _meter(proxy)
        for _ in range(1 + settings.runs):
            exchanges.clear()
            runs.builds.append(spark.create(uri, "id", "btree"))
            traffic.append(exchanges.copy())
            verifier.verify(uri)
            s3.open(uri).drop_index(INDEX)
    # The first build warms the JVMs up.
    return Runs(runs.builds[1:]), traffic[1:]


def _requests(traffic: list[list[Exchange]]) -> Iterator[Figure]:
    methods = sorted({exchange.method for build in traffic for exchange in build})
    for name, wanted in [*((method, [method]) for method in methods), ("All", methods)]:
        builds = [[exchange for exchange in build if exchange.method in wanted] for build in traffic]
        cells = {
            "Method": name,
            "Requests": f"{median(map(len, builds)):,.0f}",
            "Sent": f"{median(sum(exchange.sent for exchange in build) for build in builds) / 2**20:,.1f} MiB",
            "Received": f"{median(sum(exchange.received for exchange in build) for build in builds) / 2**20:,.1f} MiB",
        }
        yield Figure("requests", cells)


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def _sampling_seconds(build: list[Exchange]) -> float:
    """From the first read of data until the plan is written, the driver samples the bounds of the partitions."""
    began = next(exchange.ended for exchange in build if "/data/" in exchange.path)
    planned = next(exchange.ended for exchange in build if exchange.method == "PUT" and "/plan.json" in exchange.path)
    return planned - began + DELAY_SECONDS


def _sampling_reads(rows: int, cores: float) -> float:
    partitions = max(PARTITIONS_PER_CORE * cores, rows / LARGEST_PARTITION)
    return min(max(rows / 2**17, 32 * partitions), 256 * partitions)


def _projection(rows: int, runs: Runs, sampling: float) -> Iterator[Figure]:
    """Segments are sampled and merged side by side, and other tasks share the cores evenly."""
    headings = (f"{PROJECTED_ROWS:,} rows", "Cores", "Sampling", "Split and build", "Merge", "Build time")
    for cores in PROJECTED_CORES:
        reads = _sampling_reads(SEGMENT_ROWS, cores * SEGMENT_ROWS / PROJECTED_ROWS)
        stages = (
            sampling / _sampling_reads(rows, len(builders.CORES)) * reads,
            (runs.stage_seconds("split") + runs.stage_seconds("build")) / rows * PROJECTED_ROWS / cores,
            runs.stage_seconds("merge") / rows * SEGMENT_ROWS,
        )
        whole = sum(stages) + runs.stage_seconds("driver") - sampling
        line = ("Projected, not measured", f"{cores:,}", *map(_duration, (*stages, whole)))
        yield Figure("projection", dict(zip(headings, line, strict=True)))
    published = ("Lance's published range build", "not stated", "", "", "46 s", "15 min")
    yield Figure("projection", dict(zip(headings, published, strict=True)))


def run(settings: Settings) -> Iterator[Figure]:
    # The S3 clients of this process must not ask the machine who it is.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    server = settings.scratch / "s3"
    server.mkdir()
    with (
        seaweedfs(server) as s3,
        generated.table(settings, generated.ids, settings.rows) as path,
        builders.thread_pool(settings, **s3.environment()) as verifier,
    ):
        table = lance.dataset(path)
        uri = s3.write(table.to_table(), max_rows_per_file=table.get_fragments()[0].count_rows())
        runs, traffic = _build(settings, s3, uri, verifier)
    cells = {"Rows": f"{settings.rows:,}", "Executors": str(len(builders.CORES)), "Build time": f"{runs.seconds:.1f} s"}
    sampling = median(map(_sampling_seconds, traffic))
    cells["Outside jobs"] = f"{runs.stage_seconds('driver'):.1f} s"
    cells["Of which sampling"] = f"{sampling:.1f} s"
    for stage in ("split", "build", "merge"):
        cells[f"{stage.capitalize()} tasks"] = f"{runs.stage_seconds(stage) / settings.rows * 1e9:,.0f} ns a row"
    yield Figure("cluster", cells)
    yield from _requests(traffic)
    yield from _projection(settings.rows, runs, sampling)
