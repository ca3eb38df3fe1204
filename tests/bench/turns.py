"""Times the builds of rivals, each on a fresh copy of a table, and verifies every index."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from statistics import median

from bench import generated
from bench.builders import Build, Builder
from bench.frame import Settings

WARM_UP_ROWS = 4000


@dataclass(frozen=True)
class Job:
    """An index of a generated table."""

    generate: generated.Generator
    rows: int
    column: str
    kind: str
    options: dict[str, object] = field(default_factory=dict)


@dataclass
class Runs:
    builds: list[Build] = field(default_factory=list)
    path: str = ""
    """The table of the last build, while its `in_turns` lasts."""

    def median(self, figure: Callable[[Build], float]) -> float:
        return median(map(figure, self.builds))

    @property
    def seconds(self) -> float:
        return self.median(lambda build: build.seconds)

    @property
    def peak_mib(self) -> float:
        return self.median(lambda build: build.peak_mib)

    def stage_seconds(self, stage: str) -> float:
        return self.median(lambda build: build.stage_seconds[stage])


def warm_up(settings: Settings, builder: Builder, job: Job, rows: int = WARM_UP_ROWS) -> None:
    with generated.table(settings, job.generate, rows) as path:
        builder.create(path, job.column, job.kind, **job.options)


@contextmanager
def in_turns(settings: Settings, verifier: Builder, *rivals: tuple[Builder, Job]) -> Iterator[list[Runs]]:
    """Warms each rival up on a small table. Then they take turns, so that a busy spell of the machine slows all.

    A turn's indexes are verified after its last build, since that can take a hundred times as long as a build.
    """
    results = [Runs() for _ in rivals]
    for builder, job in rivals:
        warm_up(settings, builder, job)
    with ExitStack() as tables:
        for turn in range(1, settings.runs + 1):
            for (builder, job), runs in zip(rivals, results, strict=True):
                runs.path = tables.enter_context(generated.table(settings, job.generate, job.rows))
                runs.builds.append(builder.create(runs.path, job.column, job.kind, **job.options))
            for runs in results:
                verifier.verify(runs.path)
            if turn < settings.runs:
                tables.close()
        yield results
