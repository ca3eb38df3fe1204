"""`maintain` on 1,000 small fragments with three indexes, against `compact_files` and `optimize_indices`."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import lance
import pyarrow as pa

from bench import commands, generated
from bench.frame import Figure, Settings
from harness.answers import assert_covered
from harness.cli import create_arguments

FRAGMENTS = 1000
INDEXES = {"by_id": ("id", "btree"), "words": ("text", "fts"), "near": ("vector", "ivf_pq")}
INDEXED_SHARES = {"A tenth": 0.1, "All": 1.0}
"""Stock Lance extends an index over fragments that it does not cover, and remaps it for those that it does."""


def _rows(start: int, stop: int) -> pa.RecordBatch:
    tables = (generated.ids, generated.articles, generated.vectors)
    return pa.record_batch({batch.schema[0].name: batch[0] for batch in (table(start, stop) for table in tables)})


def _write(settings: Settings, path: Path, rows: pa.RecordBatch, indexed: int) -> None:
    step = -(-len(rows) // FRAGMENTS)
    lance.write_dataset(rows[:indexed], path, max_rows_per_file=step)
    for name, (column, kind) in INDEXES.items():
        commands.run(settings, commands.product(*create_arguments(path, name, column, kind)))
    if indexed < len(rows):
        lance.write_dataset(rows[indexed:], path, max_rows_per_file=step, mode="append")


def _require_healthy(settings: Settings, path: str, rows: int) -> None:
    table = lance.dataset(path)
    if table.count_rows() != rows:
        raise RuntimeError(f"{table.count_rows()} of {rows} rows are left")
    for name in INDEXES:
        assert_covered(table, name)
        commands.run(settings, commands.product("verify", path, name))


def run(settings: Settings) -> Iterator[Figure]:
    rows = _rows(0, -(-settings.vectors // 3))
    rivals = {"`maintain`": partial(commands.product, "maintain"), "pylance": commands.peer("stock_upkeep")}
    for label, share in INDEXED_SHARES.items():
        with tempfile.TemporaryDirectory(dir=settings.scratch) as folder:
            source = Path(folder, "stream.lance")
            _write(settings, source, rows, int(share * len(rows)))
            with commands.in_turns(settings, partial(generated.copy_of, settings, source), rivals) as sides:
                ours, theirs = sides.values()
                _require_healthy(settings, ours.path, len(rows))
                left = [len(lance.dataset(side.path).get_fragments()) for side in (ours, theirs)]
        cells = {"Rows": f"{len(rows):,}", "Indexed before": label}
        cells |= {name: str(side.cost) for name, side in sides.items()}
        cells["Share of the time"] = f"{ours.cost.seconds / theirs.cost.seconds:.0%}"
        cells["Fragments left"] = "{} and {}".format(*left)
        cells["Peak"] = f"{ours.cost.peak_mib:,.0f} and {theirs.cost.peak_mib:,.0f} MiB"
        yield Figure("maintain", cells)
