"""The Flink sink's upserts against a loop of `merge_insert`, on a table and on a tenth of it."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import mean, median

import lance
import numpy as np
import pyarrow as pa

from bench import flink, generated
from bench.frame import Figure, Settings

CHANGES = 10_000
NEW_KEYS = 2_000
WARM_UP = 3
"""Checkpoints that fill the caches, and are not counted."""
WARM_UP_JOBS = 8
"""Jobs before the first that counts. A JVM that still compiles would make the small table look slow."""

Times = list[tuple[float, float]]
"""The seconds and the CPU seconds of each batch."""


def _changes(table: lance.LanceDataset, count: int) -> list[pa.RecordBatch]:
    """Each batch updates random rows and inserts some. All its times are later than the table's."""
    ids, rng = table.to_table(columns=["id"])["id"].to_numpy(), np.random.default_rng(26)
    batches = []
    for number in range(1, count + 1):
        rows = generated.keys(len(ids) + number * CHANGES, len(ids) + (number + 1) * CHANGES)
        old = rng.choice(ids, min(len(ids), CHANGES - NEW_KEYS), replace=False)
        keys = rng.permutation(np.concatenate([old, rows["id"].to_numpy()[len(old) :]]))
        batches.append(rows.set_column(0, "id", pa.array(keys)))
    return batches


def _merge_insert(path: str, batches: list[pa.RecordBatch]) -> Times:
    table, times = lance.dataset(path), []
    for batch in batches:
        began, cpu = time.perf_counter(), time.process_time()
        table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(pa.table(batch))
        times.append((time.perf_counter() - began, time.process_time() - cpu))
    return times


def _sink(jvm: subprocess.Popen[str], path: str, batches: list[pa.RecordBatch]) -> Times:
    stream = f"{path}.arrows"
    with pa.ipc.new_stream(stream, batches[0].schema) as writer:
        writer.write_table(pa.Table.from_batches(batches))
    print(path, stream, sep="\t", file=jvm.stdin, flush=True)
    answers = (jvm.stdout.readline().split() for _ in batches)
    return [(float(seconds), float(cpu)) for seconds, cpu in answers]


def _outcome(path: str, batches: list[pa.RecordBatch]) -> tuple[int, list[pa.ChunkedArray]]:
    """The number of rows, and those that changed."""
    table, since = lance.dataset(path), batches[0]["at"].to_numpy().min()
    changed = table.to_table(filter=f"at >= timestamp(6) '{since}'")
    return table.count_rows(), changed.sort_by("id").columns


def _measure(settings: Settings, jvm: subprocess.Popen[str], rows: int, warm_up_jobs: int) -> dict[str, Times]:
    with generated.table(settings, generated.keys, rows) as table:
        lance.dataset(table).create_scalar_index("id", "BTREE")
        batches = _changes(lance.dataset(table), WARM_UP + 4 * settings.runs)

        def turn(write: Callable[[str, list[pa.RecordBatch]], Times]) -> tuple[Times, object]:
            with generated.copy_of(settings, Path(table)) as path:
                os.sync()
                return write(path, batches)[WARM_UP:], _outcome(path, batches)

        for _ in range(warm_up_jobs):
            turn(partial(_sink, jvm))
        (theirs, right), (ours, found) = turn(_merge_insert), turn(partial(_sink, jvm))
    if found != right:
        raise RuntimeError("the sink and merge_insert left different rows")
    return {"Sink": ours, "`merge_insert`": theirs}


def run(settings: Settings) -> Iterator[Figure]:
    small, columns = -(-settings.rows // 10), flink.KEYS.replace("id BIGINT", "id BIGINT NOT NULL")
    on_small: dict[str, float] = {}
    with flink.start_program(settings, "TimeUpserts", f"ROW<{columns}>") as jvm:
        for rows in (small, settings.rows):
            for writer, times in _measure(settings, jvm, rows, WARM_UP_JOBS if rows == small else 0).items():
                seconds, cpu = zip(*times, strict=True)
                cells = {
                    "Rows": f"{rows:,}",
                    "Writer": writer,
                    "Changes a second": f"{CHANGES / mean(seconds):,.0f}",
                    f"{CHANGES:,} changes": f"{median(seconds) * 1000:,.0f} ms",
                    "CPU": f"{median(cpu) * 1000:,.0f} ms",
                    "Against the small table": f"{median(seconds) / on_small.setdefault(writer, median(seconds)):.2f}",
                }
                yield Figure("upserts", cells)
