"""Seeded tables of any length. A generator gives the rows [start, stop)."""

import gzip
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bench.frame import KEPT, Settings

Generator = Callable[[int, int], pa.RecordBatch]

FEWEST_FRAGMENTS = 20
LARGEST_FRAGMENT = 1_000_000
KEY_COLUMNS = ["id", "token", "at", "tenant"]
DIMENSION = 768
TOPICS = 5000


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


def topics(start: int, stop: int) -> pa.RecordBatch:
    """Texts of 10 to 50 words, by Zipf's law from 50,000. The commonest differ from one fragment to the next."""
    shift = np.random.default_rng(start).integers(100)
    letters = np.random.default_rng(0).integers(ord("a"), ord("z") + 1, (50_000, 7), dtype="uint8")
    vocabulary = pa.array(letters.view("S7").ravel()).cast(pa.string())
    rng = np.random.default_rng(start)
    offsets = np.cumsum([0, *rng.integers(10, 51, stop - start)], dtype="int32")
    words = vocabulary.take((rng.zipf(1.2, offsets[-1]) % len(vocabulary) + shift) % len(vocabulary))
    return pa.record_batch({"text": pc.binary_join(pa.ListArray.from_arrays(offsets, words), " ")})


@cache
def _dictionary() -> pa.Array:
    text = gzip.decompress(Path("/usr/share/dictd/gcide.dict.dz").read_bytes()).decode("latin-1")
    return pa.array(re.split(r"\n\n(?=\S)", text))


def articles(start: int, stop: int) -> pa.RecordBatch:
    """The entries of the GNU Collaborative International Dictionary of English, over and over."""
    return pa.record_batch({"text": _dictionary().take(np.arange(start, stop) % len(_dictionary()))})


def pages(start: int, stop: int) -> pa.RecordBatch:
    """URLs that share long prefixes, one of 100,000 customers, and up to four of 2,000 tags, all by Zipf's law."""
    rng, count = np.random.default_rng(start), stop - start

    def numbers(exponent: float, values: int, size: int = count) -> pa.Array:
        return pa.array(rng.zipf(exponent, size) % values).cast(pa.string())

    site, department, item = numbers(1.2, 50_000), numbers(1.3, 300), pa.array(rng.integers(10**10, size=count))
    parts = ("https://www.site-", site, ".example.com/catalog/department-", department, "/products/")
    offsets = np.append(0, rng.integers(5, size=count).cumsum()).astype("int32")
    tags = pc.binary_join_element_wise("tag", numbers(1.3, 2000, offsets[-1]), "-")
    columns = {
        "url": pc.binary_join_element_wise(*parts, item.cast(pa.string()), ""),
        "customer": numbers(1.1, 100_000).cast(pa.int32()),
        "tags": pa.ListArray.from_arrays(offsets, tags),
    }
    return pa.record_batch(columns)


def vector_batch(rows: np.ndarray) -> pa.RecordBatch:
    return pa.record_batch({"vector": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])})


@cache
def _embedding_model() -> tuple[np.ndarray, np.ndarray]:
    """The topics' centres, and the matrix that gives noise the spectrum that they have."""
    rng = np.random.default_rng(0)
    axes, _ = np.linalg.qr(rng.standard_normal((DIMENSION, DIMENSION), "float32"))
    spread = axes / np.sqrt(np.arange(1, DIMENSION + 1, dtype="float32"))[:, None]
    shared = rng.standard_normal(DIMENSION, "float32") / 10
    return rng.standard_normal((TOPICS, DIMENSION), "float32") @ spread + shared, spread


def vectors(start: int, stop: int) -> pa.RecordBatch:
    """Unit vectors like a text model's: around topics, with a shared direction and a variance that falls by axis."""
    rng, (centres, spread) = np.random.default_rng(start + 1), _embedding_model()
    rows = rng.standard_normal((stop - start, DIMENSION), "float32") @ spread
    rows += centres[rng.integers(TOPICS, size=len(rows))]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return vector_batch(rows)


@contextmanager
def copy_of(settings: Settings, source: Path) -> Iterator[str]:
    """A throwaway copy of a table. Lance never changes a data file, so those are links."""
    with tempfile.TemporaryDirectory(dir=settings.scratch) as folder:
        copy = Path(folder, source.name)
        shutil.copytree(source, copy, ignore=shutil.ignore_patterns("data"))
        shutil.copytree(source / "data", copy / "data", copy_function=os.link)
        yield str(copy)


def table(settings: Settings, generate: Generator, rows: int) -> AbstractContextManager[str]:
    """A throwaway table without indexes. The first row is in the name, so that a changed generator writes anew."""
    first = generate(0, 1)
    cached = KEPT / f"{generate.__name__}-{rows}-{zlib.crc32(repr(first.to_pydict()).encode()):08x}.lance"
    if not cached.exists():
        print(f"writing {cached}", file=sys.stderr)
        step = min(-(-rows // FEWEST_FRAGMENTS), LARGEST_FRAGMENT)
        batches = (generate(start, min(rows, start + step)) for start in range(0, rows, step))
        partial = settings.scratch / "partial.lance"
        lance.write_dataset(batches, partial, schema=first.schema, max_rows_per_file=step)
        partial.rename(cached)
    return copy_of(settings, cached)
