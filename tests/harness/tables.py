"""A small seeded table with a column for every kind of index."""

import shutil
import uuid
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

from harness.answers import index_names

DIMENSION = 16
WORDS = [f"{head}{tail}" for head in ("ba", "ke", "mi", "no", "ru", "zo") for tail in ("lt", "nk", "rm", "sp", "x")]


def events(start: int, stop: int, seed: int = 0) -> pa.Table:
    """The rows whose `id` is in [start, stop). Another seed gives the same ids other values.

    Vectors drift with `id`, so that a model trained on one fragment does not fit the others.
    """
    rng = np.random.default_rng([seed, start])
    ids = np.arange(start, stop)

    def with_nulls(values: object, kind: pa.DataType | None = None) -> pa.Array:
        return pa.array(values, kind, mask=rng.random(len(ids)) < 0.05)

    def word_lists(longest: int) -> list[list[str]]:
        picks = (rng.zipf(1.3, length) % len(WORDS) for length in rng.integers(1, longest + 1, len(ids)))
        return [[WORDS[pick] for pick in row] for row in picks]

    vectors = rng.normal(size=(len(ids), DIMENSION)) + np.sin(ids / 700)[:, None] * 2
    return pa.table(
        {
            "id": ids,
            "amount": with_nulls(rng.integers(-500, 500, len(ids))),
            "label": with_nulls([words[0] for words in word_lists(1)]),
            "tags": with_nulls(word_lists(3), pa.list_(pa.string())),
            "text": with_nulls([" ".join(words) for words in word_lists(12)]),
            "vector": pa.FixedSizeListArray.from_arrays(vectors.astype("float32").ravel(), DIMENSION),
        }
    )


def write(folder: Path, rows: pa.Table, fragments: int = 4, **options: object) -> str:
    """Writes a new table in `folder` with stock Lance, and returns its path."""
    path = str(folder / "table.lance")
    lance.write_dataset(rows, path, max_rows_per_file=max(1, -(-len(rows) // fragments)), **options)
    return path


def unindexed_copy(path: str) -> lance.LanceDataset:
    """A copy beside the table with the same row ids, for stock Lance to index on one node."""
    copy = lance.dataset(shutil.copytree(path, f"{path}.{uuid.uuid4().hex}"))
    for name in index_names(copy):
        copy.drop_index(name)
    return copy
