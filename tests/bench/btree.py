"""A B-tree by the thread pool and by Spark, against stock Lance: the build, its serial stages, and the index."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

import lance
import pyarrow.compute as pc

from bench import builders, generated, turns
from bench.builders import Build, Builder
from bench.frame import Chart, Figure, Settings
from bench.turns import Job, Runs

ONE_NODE, MERGED, POOL, SPARK = "Stock, one node", "Stock, merged", "Thread pool", "Spark"
ENGINE_SORT = "`sort = 'engine'`"
SERIAL_STAGES = ("plan", "merge", "commit")
LOOKUPS = 100
SPARK_WARM_UPS = 10
"""Spark's planner and scheduler run once for each build, so it takes several for the JIT to compile them."""


def _speed_ups(job: Job, runs: dict[str, Runs]) -> Iterator[Figure]:
    stock = min(runs[ONE_NODE].seconds, runs[MERGED].seconds)
    for table, builder in (("thread-pool", POOL), ("spark", SPARK)):
        if builder in runs:
            speed_up = stock / runs[builder].seconds
            cells = {"Column": f"`{job.column}`", "Rows": f"{job.rows:,}"}
            cells |= {name: f"{runs[name].seconds:.2f} s" for name in (builder, ONE_NODE, MERGED)}
            if builder == POOL:
                cells["Peak, ours and one node"] = f"{runs[POOL].peak_mib:,.0f} and {runs[ONE_NODE].peak_mib:,.0f} MiB"
            yield Figure(table, cells | {"Speed-up": f"{speed_up:.1f}x"})


def _ratio(table: str, job: Job, seconds: dict[str, float]) -> Figure:
    ours, theirs = seconds.values()
    cells = {"Column": f"`{job.column}`"} | {name: f"{value:.2f} s" for name, value in seconds.items()}
    return Figure(table, cells | {"Speed-up": f"{theirs / ours:.1f}x"})


def _serial_share(job: Job, pool: Runs) -> Figure:
    def share_of(build: Build) -> float:
        return sum(build.stage_cpu_seconds[stage] for stage in SERIAL_STAGES) / sum(build.stage_cpu_seconds.values())

    share, cells = pool.median(share_of), {"Column": f"`{job.column}`"}
    for stage in pool.builds[0].stage_cpu_seconds:
        cells[stage.capitalize()] = f"{median(build.stage_cpu_seconds[stage] for build in pool.builds):.2f} s"
    return Figure("serial", cells | {"Plan, merge and commit": f"{share:.1%}"})


def _lookup_ms(job: Job, paths: list[str], opened: Callable[[str], lance.LanceDataset], runs: int) -> list[float]:
    """The median time to count the rows of one value in each table. Tables take turns, and turns at going first."""
    values = pc.unique(lance.dataset(paths[0]).head(100 * LOOKUPS, columns=[job.column])[0].drop_null())[-LOOKUPS:]
    seconds: dict[str, list[float]] = {path: [] for path in paths}
    for number, value in enumerate(values.to_pylist() * runs):
        literal = value if isinstance(value, int) else f"{'' if isinstance(value, str) else 'timestamp '}'{value}'"
        counts = set()
        for path in paths[:: (-1) ** number]:
            began = time.perf_counter()
            counts.add(opened(path).count_rows(f"`{job.column}` = {literal}"))
            seconds[path].append(time.perf_counter() - began)
        if len(counts) > 1 or 0 in counts:
            raise RuntimeError(f"the indexes count {counts} rows in which {job.column} is {value}")
    return [1000 * median(seconds[path]) for path in paths]


def _index(settings: Settings, job: Job, paths: list[str]) -> Iterator[Figure]:
    kept = {path: lance.dataset(path) for path in paths}
    files = [[file for file in Path(path, "_indices").rglob("*") if file.is_file()] for path in paths]
    for what, unit, (ours, theirs) in (
        ("Open and look up", "ms", _lookup_ms(job, paths, lance.dataset, settings.runs)),
        ("Look up, kept open", "ms", _lookup_ms(job, paths, kept.__getitem__, settings.runs)),
        ("Size", "MiB", [sum(file.stat().st_size for file in own) / 2**20 for own in files]),
    ):
        cells = {"Column": f"`{job.column}`", "Figure": what, "Ours": f"{ours:.2f} {unit}"}
        cells |= {ONE_NODE: f"{theirs:.2f} {unit}", "Ratio": f"{ours / theirs:.3f}x"}
        yield Figure("index", cells)


def _column(
    settings: Settings, verifier: Builder, spark: Builder | None, job: Job
) -> tuple[dict[str, Runs], list[Figure]]:
    """The runs of each builder, and the figures of the indexes, which last no longer than this call."""
    # New processes for each column, so that peak memory is that column's.
    with (
        builders.stock_lance() as one_node,
        builders.stock_lance("merged") as merged,
        builders.thread_pool(settings) as pool,
    ):
        rivals = {ONE_NODE: (one_node, job), MERGED: (merged, job), POOL: (pool, job)}
        if spark:
            rivals[SPARK] = (spark, job)
        # Spark's own sort is so slow that one column has to do.
        if spark and job.column == settings.columns[0]:
            rivals[ENGINE_SORT] = (spark, replace(job, options={"sort": "engine"}))
        with turns.in_turns(settings, verifier, *rivals.values()) as results:
            runs = dict(zip(rivals, results, strict=True))
            return runs, list(_index(settings, job, [runs[POOL].path, runs[ONE_NODE].path]))


def run(settings: Settings) -> Iterator[Figure | Chart]:
    jobs = [Job(generated.keys, settings.rows, column, "btree") for column in settings.columns]
    seconds: dict[str, dict[str, float]] = {}
    with builders.thread_pool(settings) as verifier, ExitStack() as processes:
        spark = None
        if settings.spark:
            spark = processes.enter_context(builders.spark(settings, f"local[{len(builders.CORES)}]"))
            for _ in range(SPARK_WARM_UPS):
                turns.warm_up(settings, spark, jobs[0], max(settings.rows // 20, turns.WARM_UP_ROWS))
        for job in jobs:
            runs, of_index = _column(settings, verifier, spark, job)
            yield from _speed_ups(job, runs)
            if engine := runs.pop(ENGINE_SORT, None):
                yield _ratio("sort", job, {"Native runs": runs[SPARK].seconds, ENGINE_SORT: engine.seconds})
            merges = {"Our merge": runs[POOL].stage_seconds("merge"), "Stock": runs[MERGED].stage_seconds("merge")}
            yield _ratio("merge", job, merges)
            yield _serial_share(job, runs[POOL])
            yield from of_index
            for builder, own in runs.items():
                seconds.setdefault(builder, {})[job.column] = own.seconds
    yield Chart("btree-build", f"A B-tree of {settings.rows:,} rows on {len(builders.CORES)} cores", seconds)
