"""Long-lived processes that search one table and time themselves.

Each reads a line of JSON with `index`, `column`, `queries` (texts or vectors), `options` and `join`, finds ten rows
for each query, and answers with a line that has the fields of a `Timing`.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from bench import builders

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
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise RuntimeError(f"the search of {column} failed")
        return Timing(**json.loads(answer))


@contextmanager
def _searcher(command: list[object], **environment: str) -> Iterator[Searcher]:
    with builders.process(command, **environment) as process:
        yield Searcher(process)


def thread_pool(path: str) -> AbstractContextManager[Searcher]:
    """This project's Java API with its default settings, giving Arrow batches."""
    return _searcher([*builders.java("WarmSearcher"), path])


def stock_lance(path: str) -> AbstractContextManager[Searcher]:
    """pylance with the table kept open, allowed every core."""
    return _searcher([sys.executable, "-m", "bench.stock_searcher", path], LANCE_CPU_THREADS=str(os.cpu_count()))
