"""The Flink sink's upserts against a loop of `merge_insert`, on a table and on a tenth of it."""

import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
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
TURNS = 3

Times = list[tuple[float, float]]
"""The seconds and the CPU seconds of each batch."""
Writer = Callable[[str, list[pa.RecordBatch]], Times]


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


def _turn(settings: Settings, write: Writer, table: str, batches: list[pa.RecordBatch]) -> tuple[Times, object]:
    with generated.copy_of(settings, Path(table)) as path:
        os.sync()
        return write(path, batches)[WARM_UP:], _outcome(path, batches)


def _measure(settings: Settings, writers: dict[str, Writer], tables: dict[int, str]) -> dict[tuple[int, str], Times]:
    """The sizes and the writers take turns, so that none has the JVM or the machine at a better time."""
    changes = {}
    for rows, table in tables.items():
        lance.dataset(table).create_scalar_index("id", "BTREE")
        changes[rows] = _changes(lance.dataset(table), WARM_UP + 4 * settings.runs)
    for _ in range(WARM_UP_JOBS):
        _turn(settings, writers["Sink"], tables[min(tables)], changes[min(tables)])
    measured: dict[tuple[int, str], Times] = defaultdict(list)
    for _, (rows, table) in product(range(TURNS), tables.items()):
        outcomes = []
        for name, write in writers.items():
            times, outcome = _turn(settings, write, table, changes[rows])
            measured[rows, name] += times
            outcomes.append(outcome)
        if outcomes[0] != outcomes[1]:
            raise RuntimeError("the sink and merge_insert left different rows")
    return measured


def run(settings: Settings) -> Iterator[Figure]:
    small, columns = -(-settings.rows // 10), flink.KEYS.replace("id BIGINT", "id BIGINT NOT NULL")
    with (
        generated.table(settings, generated.keys, small) as small_table,
        generated.table(settings, generated.keys, settings.rows) as large_table,
        flink.start_program(settings, "TimeUpserts", f"ROW<{columns}>") as jvm,
    ):
        writers = {"`merge_insert`": _merge_insert, "Sink": partial(_sink, jvm)}
        measured = _measure(settings, writers, {small: small_table, settings.rows: large_table})
    on_small: dict[str, float] = {}
    for (rows, writer), times in measured.items():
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
