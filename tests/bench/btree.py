"""A B-tree by the thread pool in a warm JVM, against stock Lance on one node. Target: faster."""

from collections.abc import Iterator
from statistics import median

from bench import builders, generated
from bench.builders import WARM_UP_ROWS, Builder
from bench.frame import Figure, Settings


def _build(settings: Settings, builder: Builder, column: str, rows: int) -> float:
    with generated.table(settings, generated.keys, rows) as path:
        seconds = builder.create(path, column, "btree")
        builders.verify(path)
    return seconds


def run(settings: Settings) -> Iterator[Figure]:
    for column in settings.columns:
        # New processes for each column, so that peak memory is that column's.
        with builders.thread_pool() as pool, builders.stock_lance() as stock:
            for builder in (pool, stock):
                _build(settings, builder, column, WARM_UP_ROWS)
            # They take turns, so that a busy spell of the machine slows both.
            turns = [[_build(settings, b, column, settings.rows) for b in (pool, stock)] for _ in range(settings.runs)]
            ours, theirs = map(median, zip(*turns, strict=True))
            cells = {
                "Column": f"`{column}`",
                "Rows": f"{settings.rows:,}",
                "Thread pool": f"{ours:.2f} s",
                "Stock": f"{theirs:.2f} s",
                "Speed-up": f"{theirs / ours:.1f}x",
                "Thread pool, peak": f"{pool.peak_mib():,} MiB",
                "Stock, peak": f"{stock.peak_mib():,} MiB",
            }
        yield Figure(cells, met=ours < theirs)
