"""Two workers in a process that may use two cores, against one worker in a process that may use one."""

from collections.abc import Iterator

from bench import builders, generated, kinds, turns
from bench.frame import Figure, Settings, Target
from bench.turns import Job

SPEED_UP = Target(must=1.6, aim=1.9)


def run(settings: Settings) -> Iterator[Figure]:
    if len(builders.CORES) < 2:
        raise RuntimeError("comparing two workers with one takes two cores")
    btree = Job(generated.keys, settings.rows, "id", "btree")
    with builders.thread_pool(settings, cores=1) as one, builders.thread_pool(settings, cores=2) as two:
        for job in (btree, kinds.job_of(settings, "fts"), kinds.job_of(settings, "ivf_sq")):
            with turns.in_turns(settings, two, (one, job), (two, job)) as (alone, together):
                speed_up = alone.seconds / together.seconds
            cells = {
                "Index": f"`{job.kind}`",
                "Rows": f"{job.rows:,}",
                "One worker": f"{alone.seconds:.2f} s",
                "Two workers": f"{together.seconds:.2f} s",
                "Speed-up": f"{speed_up:.2f}x",
            }
            yield Figure("workers", cells, speed_up, SPEED_UP)
