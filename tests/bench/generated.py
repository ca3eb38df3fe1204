"""Seeded tables of any length. A generator gives the rows [start, stop)."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bench.frame import Settings

Generator = Callable[[int, int], pa.RecordBatch]

FEWEST_FRAGMENTS = 20
LARGEST_FRAGMENT = 1_000_000
KEY_COLUMNS = ["id", "token", "at", "tenant"]


def keys(start: int, stop: int) -> pa.RecordBatch:
    """Random 64-bit ids, random 32-character tokens, times that are nearly in order, and skewed tenants."""
    rng, count = np.random.default_rng(start), stop - start
    tokens = pa.Array.from_buffers(pa.binary(32), count, [None, pa.py_buffer(rng.bytes(16 * count).hex().encode())])
    arrival = np.datetime64("2024-01-01", "us") + np.arange(start, stop) * np.timedelta64(1, "ms")
    columns = [
        np.frombuffer(rng.bytes(8 * count), "int64"),
        tokens.cast(pa.binary()).cast(pa.string()),
        arrival + rng.integers(1_000_000, size=count).astype("timedelta64[us]"),
        pa.array(rng.zipf(1.5, count).clip(max=1_000_000).astype("int32"), mask=rng.integers(10, size=count) == 0),
    ]
    return pa.record_batch(columns, names=KEY_COLUMNS)


def ids(start: int, stop: int) -> pa.RecordBatch:
    """Random 64-bit ids alone, for a table that is long and yet small."""
    return pa.record_batch({"id": np.frombuffer(np.random.default_rng(start).bytes(8 * (stop - start)), "int64")})


def documents(start: int, stop: int, shift: int = 0) -> pa.RecordBatch:
    """Texts of 10 to 50 words, drawn by Zipf's law from 50,000."""
    letters = np.random.default_rng(0).integers(ord("a"), ord("z") + 1, (50_000, 7), dtype="uint8")
    vocabulary = pa.array(letters.view("S7").ravel()).cast(pa.string())
    rng = np.random.default_rng(start)
    offsets = np.cumsum([0, *rng.integers(10, 51, stop - start)], dtype="int32")
    words = vocabulary.take((rng.zipf(1.2, offsets[-1]) % len(vocabulary) + shift) % len(vocabulary))
    return pa.record_batch({"text": pc.binary_join(pa.ListArray.from_arrays(offsets, words), " ")})


def topics(start: int, stop: int) -> pa.RecordBatch:
    """Documents whose commonest words differ from one fragment to the next."""
    return documents(start, stop, shift=np.random.default_rng(start).integers(100))


def vectors(start: int, stop: int) -> pa.RecordBatch:
    """128 floats that vary along 16 hidden directions, as embeddings vary along few."""
    directions = np.random.default_rng(0).standard_normal((16, 128), "float32")
    values = np.random.default_rng(start + 1).standard_normal((stop - start, 16), "float32") @ directions
    return pa.record_batch({"vector": pa.FixedSizeListArray.from_arrays(values.ravel(), 128)})


@contextmanager
def table(settings: Settings, generate: Generator, rows: int) -> Iterator[str]:
    """A throwaway table without indexes. Lance never changes a data file, so those are links into the cache."""
    cached = settings.cache / f"{generate.__name__}-{rows}.lance"
    if not cached.exists():
        print(f"writing {cached}", file=sys.stderr)
        step = min(-(-rows // FEWEST_FRAGMENTS), LARGEST_FRAGMENT)
        batches = (generate(start, min(rows, start + step)) for start in range(0, rows, step))
        partial = settings.scratch / "partial.lance"
        lance.write_dataset(batches, partial, schema=generate(0, 1).schema, max_rows_per_file=step)
        partial.rename(cached)
    with tempfile.TemporaryDirectory(dir=settings.scratch) as folder:
        copy = Path(folder, cached.name)
        shutil.copytree(cached, copy, ignore=shutil.ignore_patterns("data"))
        shutil.copytree(cached / "data", copy / "data", copy_function=os.link)
        yield str(copy)
