"""Times whole processes, with their start-up, each on a fresh copy of a table."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from statistics import median

from bench import builders
from bench.builders import CORES, INDEX
from bench.frame import Settings
from bench.turns import Job
from harness.cli import create_arguments, isolated_environment
from harness.locations import DIST, required

LONG_SECONDS = 10
"""A side that has run for this long takes no more turns, since a longer run varies less."""

Command = Callable[[str], list[object]]
"""From the path of a table to the command that works on it."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mib: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f})"


@dataclass(frozen=True)
class Side:
    cost: Cost
    """The median of each figure."""
    path: str
    """The table of the last run."""


def product(*arguments: object) -> list[object]:
    return [required(DIST / "bin" / "lance-indexer"), *arguments]


def create(job: Job) -> Command:
    options = {name: json.dumps(value).strip('"') for name, value in job.options.items()}
    return lambda path: product(*create_arguments(path, INDEX, job.column, job.kind, **options))


def peer(name: str, **arguments: object) -> Command:
    """A function of `peers.py`."""
    return lambda path: [sys.executable, "-m", "bench.peers", name, json.dumps({"path": path, **arguments})]


def on_one_core(command: Command) -> Command:
    return lambda path: ["taskset", "--cpu-list", CORES[0], *command(path)]


def run(settings: Settings, command: list[object]) -> Cost:
    environment = {
        "LANCE_CPU_THREADS": str(len(CORES)),
        "LANCE_INDEXER_JAVA_OPTS": " ".join(builders.library_options(settings)),
    }
    # What an earlier step wrote must not be flushed on this one's time.
    os.sync()
    metered = [sys.executable, "-m", "bench.metered", *map(str, command)]
    return Cost(**json.loads(subprocess.check_output(metered, env=isolated_environment(environment))))


@contextmanager
def in_turns(
    settings: Settings, fresh_table: Callable[[], AbstractContextManager[str]], commands: Mapping[str, Command]
) -> Iterator[dict[str, Side]]:
    """The sides take turns, so that a busy spell of the machine slows all."""
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    paths: dict[str, str] = {}
    with ExitStack() as stack:
        tables = {name: stack.enter_context(ExitStack()) for name in commands}
        for _ in range(settings.runs):
            for name, command in commands.items():
                if sum(cost.seconds for cost in costs[name]) < LONG_SECONDS:
                    tables[name].close()
                    paths[name] = tables[name].enter_context(fresh_table())
                    costs[name].append(run(settings, command(paths[name])))
        figures = {name: zip(*(vars(cost).values() for cost in own), strict=True) for name, own in costs.items()}
        yield {name: Side(Cost(*map(median, figures[name])), paths[name]) for name in commands}
