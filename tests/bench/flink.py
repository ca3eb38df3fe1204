"""The Flink sink against `write_dataset`."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import lance
import pyarrow as pa

from bench import builders, generated
from bench.frame import Figure, Settings
from harness import flink
from harness.answers import assert_covered

LINE = "flink-2"
BATCH_ROWS = 10_000
KEYS = "id BIGINT, token STRING, `at` TIMESTAMP(6), tenant INT"


def _keyed_vectors(start: int, stop: int) -> pa.RecordBatch:
    return generated.vectors(start, stop).add_column(0, "id", generated.keys(start, stop)["id"])


def _stock_seconds(rows: pa.Table, path: Path) -> float:
    shutil.rmtree(path, ignore_errors=True)
    os.sync()
    began = time.perf_counter()
    lance.write_dataset(rows, path)
    return time.perf_counter() - began


def _sink_seconds(jvm: subprocess.Popen[str], rows: pa.Table, path: Path, *index: str) -> float:
    shutil.rmtree(path, ignore_errors=True)
    lance.write_dataset(rows.schema.empty_table(), path)
    os.sync()
    print(path, *index, sep="\t", file=jvm.stdin, flush=True)
    seconds = float(jvm.stdout.readline())
    written = lance.dataset(path)
    if written.count_rows() != len(rows):
        raise RuntimeError(f"the sink wrote {written.count_rows()} of {len(rows)} rows")
    if index:
        assert_covered(written, "i")
    return seconds


def start_program(settings: Settings, name: str, *arguments: object) -> subprocess.Popen[str]:
    """A JVM that runs one of the connector's programs on the distribution's jars, and talks in lines."""
    program = flink.compile_job(LINE, name, settings.scratch)
    options = [*flink.jvm_options(LINE), *builders.library_options(settings), "-XX:+UseParallelGC"]
    options += ["-cp", f"{flink.class_path(LINE)}:{program}"]
    command = [flink.jdk("java"), *options, f"{flink.JOBS}.{name}", *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _measure(settings: Settings, rows: pa.Table, columns: str) -> Iterator[Figure]:
    stream, path = settings.scratch / "rows.arrows", settings.scratch / "sink.lance"
    with pa.ipc.new_stream(str(stream), rows.schema) as writer:
        writer.write_table(rows)
    with start_program(settings, "TimeSink", stream, f"ROW<{columns}>") as jvm:
        turns = [
            (_stock_seconds(rows, path), _sink_seconds(jvm, rows, path), _sink_seconds(jvm, rows, path, "id", "btree"))
            for _ in range(1 + settings.runs)
        ]
    # The first turn warms the JVM up.
    stock, plain, indexed = (len(rows) / median(seconds) for seconds in zip(*turns[1:], strict=True))
    for writer, rate, peer, peer_rate in (
        ("Sink", plain, "`write_dataset`", stock),
        ("Sink with a B-tree", indexed, "Sink", plain),
    ):
        cells = {
            "Columns": ", ".join(f"`{name}`" for name in rows.column_names),
            "Rows": f"{len(rows):,}",
            "Writer": f"{writer}: {rate:,.0f} rows/s",
            "Against": f"{peer}: {peer_rate:,.0f} rows/s",
            "Share": f"{rate / peer_rate:.0%}",
        }
        yield Figure("flink", cells)


def run(settings: Settings) -> Iterator[Figure]:
    for generate, count, columns in (
        (generated.keys, -(-settings.rows // 4), KEYS),
        (_keyed_vectors, -(-settings.vectors // 2), "id BIGINT, vector ARRAY<FLOAT>"),
    ):
        batches = (generate(start, min(count, start + BATCH_ROWS)) for start in range(0, count, BATCH_ROWS))
        yield from _measure(settings, pa.Table.from_batches(batches), columns)
