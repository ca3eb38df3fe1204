"""Flink's lookup join against a loop of pylance's `IN` filters."""

import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import lance
import numpy as np

from bench import builders, generated
from bench.flink import KEYS, LINE
from bench.frame import Figure, Settings
from harness import flink

LOOKUPS = {100: 30_000, 10_000: 300_000}
"""The keys of a job, by the join's capacity."""


def _stock_seconds(path: str, keys: np.ndarray, batch: int) -> float:
    began = time.perf_counter()
    table = lance.dataset(path)

    def count(start: int) -> int:
        return len(table.to_table(filter=f"id IN ({','.join(map(str, keys[start : start + batch]))})"))

    with ThreadPoolExecutor(len(builders.CORES)) as pool:
        found = sum(pool.map(count, range(0, len(keys), batch)))
    if found != len(keys):
        raise RuntimeError(f"pylance found {found} of {len(keys)} keys")
    return time.perf_counter() - began


def _join_seconds(jvm: subprocess.Popen[str], file: Path, keys: np.ndarray, capacity: int) -> float:
    keys.astype(">i8").tofile(file)
    print(file, capacity, sep="\t", file=jvm.stdin, flush=True)
    seconds, found = jvm.stdout.readline().split()
    if int(found) != len(keys):
        raise RuntimeError(f"the join found {found} of {len(keys)} keys")
    return float(seconds)


def run(settings: Settings) -> Iterator[Figure]:
    program = flink.compile_job(LINE, "TimeLookup", settings.scratch)
    options = [*flink.jvm_options(LINE), *builders.library_options(settings), "-XX:+UseParallelGC"]
    options += ["-cp", f"{flink.class_path(LINE)}:{program}"]
    with generated.table(settings, generated.keys, settings.rows) as path:
        with builders.thread_pool(settings) as builder:
            builder.create(path, "id", "btree")
        ids = lance.dataset(path).to_table(columns=["id"])["id"].to_numpy()
        with builders.process([flink.jdk("java"), *options, f"{flink.JOBS}.TimeLookup", path, KEYS]) as jvm:
            for capacity, count in LOOKUPS.items():
                keys = np.random.default_rng(0).choice(ids, min(count, len(ids)), replace=False)
                some = keys[: -(-len(keys) // 10)]
                turns = [
                    (
                        len(keys) / _join_seconds(jvm, settings.scratch / "keys", keys, capacity),
                        len(some) / _stock_seconds(path, some, capacity),
                    )
                    for _ in range(1 + settings.runs)
                ]
                # The first turn warms the JVM up.
                join, stock = (median(rates) for rates in zip(*turns[1:], strict=True))
                cells = {
                    "Rows": f"{len(ids):,}",
                    "Capacity": f"{capacity:,}",
                    "Keys": f"{len(keys):,}",
                    "Lookup join": f"{join:,.0f} rows/s",
                    "pylance": f"{stock:,.0f} rows/s",
                    "Ratio": f"{join / stock:.1f}",
                }
                yield Figure("flink-lookup", cells)
