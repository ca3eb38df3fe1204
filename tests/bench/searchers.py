"""Long-lived processes that search one table and time themselves.

Each reads a line of JSON with `index`, `column`, `queries` (texts or vectors), `options` and `join`, finds ten rows
for each query, and answers with a line that has the fields of a `Timing`.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from bench import builders
from bench.frame import Settings

Query = str | list[float]


@dataclass(frozen=True)
class Timing:
    seconds: list[float]
    """Of each call. A join is one call."""
    row_ids: list[list[int]]
    """What each call found."""
    scores: list[float]
    """The scores or distances of all those rows, end to end."""


class Searcher:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def time(self, column: str, queries: list[Query], join: bool = False, **options: object) -> Timing:
        request = {"index": builders.INDEX, "column": column, "queries": queries, "options": options, "join": join}
        return Timing(**builders.ask(self._process, request))


@contextmanager
def _searcher(command: list[object], **environment: str) -> Iterator[Searcher]:
    with builders.process(command, **environment) as process:
        yield Searcher(process)


def thread_pool(settings: Settings, path: str) -> AbstractContextManager[Searcher]:
    """This project's Java API with its default settings, giving Arrow batches."""
    return _searcher([*builders.java(settings, "WarmSearcher"), path])


def stock_lance(path: str) -> AbstractContextManager[Searcher]:
    """pylance with the table kept open, allowed every core."""
    return _searcher([sys.executable, "-m", "bench.stock_searcher", path], LANCE_CPU_THREADS=str(len(builders.CORES)))
