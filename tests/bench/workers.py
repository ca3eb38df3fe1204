"""Two workers in a process that may use two cores, against one worker in a process that may use one."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import mean, median

from bench import builders, generated, kinds, turns
from bench.builders import Builder
from bench.frame import Figure, Settings, Target
from bench.turns import Job

SPEED_UP = Target(must=1.6, aim=1.9)
LONGER_TEXT = 8
"""Each worker writes the whole vocabulary, at a cost that more documents do not raise. So two lengths are timed."""


def _machine_gain(settings: Settings, singles: list[Builder], job: Job) -> float:
    """How much more two one-worker builds that share nothing get done side by side than one alone."""

    def build(number: int) -> float:
        with generated.table(settings, job.generate, job.rows) as path:
            return singles[number].create(path, job.column, job.kind, **job.options).seconds

    turns.warm_up(settings, singles[1], job)
    with ThreadPoolExecutor(2) as threads:
        return median(2 * build(0) / mean(threads.map(build, range(2))) for _ in range(settings.runs))


def run(settings: Settings) -> Iterator[Figure]:
    if len(builders.CORES) < 2:
        raise RuntimeError("comparing two workers with one takes two cores")
    btree = Job(generated.keys, settings.rows, "id", "btree")
    text, *vectors = (kinds.job_of(settings, kind) for kind in ("fts", "ivf_sq", "ivf_hnsw_sq"))
    first, second = builders.CORES[:2]
    with (
        builders.thread_pool(settings, cores=[first]) as one,
        builders.thread_pool(settings, cores=[second]) as other,
        builders.thread_pool(settings, cores=[first, second]) as two,
    ):
        for job in (btree, text, replace(text, rows=LONGER_TEXT * text.rows), *vectors):
            with turns.in_turns(settings, two, (one, job), (two, job)) as (alone, together):
                speed_up = alone.seconds / together.seconds
            cells = {
                "Index": f"`{job.kind}`",
                "Rows": f"{job.rows:,}",
                "One worker": f"{alone.seconds:.2f} s",
                "Two workers": f"{together.seconds:.2f} s",
                "Speed-up": f"{speed_up:.2f}x",
                "Two separate builds": f"{_machine_gain(settings, [one, other], job):.2f}x",
            }
            yield Figure("workers", cells, speed_up, SPEED_UP)
