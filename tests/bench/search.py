"""Warm top-10 searches of four segments, against pylance."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import mean, median

import lance
import numpy as np

from bench import builders, generated, searchers
from bench.frame import Figure, Settings
from bench.searchers import Searcher, Timing

QUERIES = 200
WARM_UPS = 6
"""Rounds before the timed ones. Until the JIT has compiled Arrow's import, it takes a core from the search."""
SEGMENTS = 4
NPROBES = 20
FEWEST_ROWS = 4000


@contextmanager
def _indexed(
    settings: Settings, generate: generated.Generator, rows: int, column: str, kind: str
) -> Iterator[tuple[lance.LanceDataset, Searcher, Searcher]]:
    with generated.table(settings, generate, max(rows, FEWEST_ROWS)) as path:
        with builders.thread_pool(settings) as pool:
            pool.create(path, column, kind, num_segments=SEGMENTS)
        with searchers.thread_pool(settings, path) as ours, searchers.stock_lance(path) as stock:
            yield lance.dataset(path), ours, stock


def _in_turns(settings: Settings, *searches: Callable[[], Timing]) -> list[list[Timing]]:
    """The timed runs of each search, after some to warm up. They take turns, so that a busy moment hits them all."""
    rounds = [[search() for search in searches] for _ in range(WARM_UPS + settings.runs)]
    return [list(runs) for runs in zip(*rounds[WARM_UPS:], strict=True)]


def _milliseconds(runs: list[Timing]) -> float:
    return 1000 * median(seconds for run in runs for seconds in run.seconds)


def _cells(search: str, rows: int, ours: str, stock: str, remark: str) -> dict[str, str]:
    return {"Search": search, "Rows": f"{rows:,}", "Thread pool": ours, "pylance": stock, "Result": remark}


def _latency(search: str, rows: int, ours: list[Timing], stock: list[Timing]) -> Figure:
    np.testing.assert_allclose(ours[0].scores, stock[0].scores, rtol=1e-4)
    own, theirs = _milliseconds(ours), _milliseconds(stock)
    ratio = own / theirs
    cells = _cells(search, rows, f"{own:.2f} ms", f"{theirs:.2f} ms", f"{ratio:.2f}x the time")
    return Figure("search", cells)


def _full_text(settings: Settings) -> Iterator[Figure]:
    with _indexed(settings, generated.topics, settings.documents // 2, "text", "fts") as (table, ours, stock):
        rows = table.count_rows()
        texts = table.take(np.linspace(0, rows - 1, QUERIES, dtype=int))["text"].to_pylist()
        queries = [" ".join(text.split()[:3]) for text in texts]
        default, fast, theirs = _in_turns(
            settings,
            lambda: ours.time("text", queries),
            lambda: ours.time("text", queries, mode="query_then_fetch"),
            lambda: stock.time("text", queries),
        )
    yield _latency("Full-text", rows, default, theirs)
    pairs = zip(default[0].row_ids, fast[0].row_ids, strict=True)
    overlap = mean(len(set(right) & set(found)) / len(right) for right, found in pairs if right)
    saving = 1 - _milliseconds(fast) / _milliseconds(default)
    remark = f"saves {saving:.0%}, finds {overlap:.0%} of the default's rows"
    yield Figure("search", _cells("Full-text, `query_then_fetch`", rows, f"{_milliseconds(fast):.2f} ms", "", remark))


def _vector(settings: Settings) -> Iterator[Figure]:
    with _indexed(settings, generated.vectors, settings.vectors // 4, "vector", "ivf_pq") as (table, ours, stock):
        rows = table.count_rows()
        queries = generated.vectors(rows, rows + QUERIES)["vector"].to_pylist()
        single, joined, theirs = _in_turns(
            settings,
            lambda: ours.time("vector", queries, nprobes=NPROBES),
            lambda: ours.time("vector", queries, join=True, nprobes=NPROBES),
            lambda: stock.time("vector", queries, nprobes=NPROBES),
        )
    yield _latency("Vector", rows, single, theirs)
    np.testing.assert_allclose(joined[0].scores, theirs[0].scores, rtol=1e-4)
    join, loop = (QUERIES / median(sum(run.seconds) for run in runs) for runs in (joined, theirs))
    cells = _cells("Join", rows, f"{join:,.0f} queries/s", f"{loop:,.0f} queries/s", f"{join / loop:.2f}x as many")
    yield Figure("search", cells)


def run(settings: Settings) -> Iterator[Figure]:
    yield from _full_text(settings)
    yield from _vector(settings)
