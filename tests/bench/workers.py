"""Two workers in a process that may use two cores, against one worker in a process that may use one."""

import mmap
import os
from collections.abc import Iterator
from dataclasses import replace
from statistics import harmonic_mean

from bench import builders, generated, kinds, turns
from bench.frame import Figure, Settings
from bench.turns import Job, Runs

LONGER_TEXT = 8
"""Each worker writes the whole vocabulary, at a cost that more documents do not raise. So two lengths are timed."""
TOUCHED_BYTES = 2 << 30
MORE_TURNS = 7
"""One turn's ratio for a build of a few seconds varies by a third, so such builds take this many times the turns."""


def _touch_free_memory() -> None:
    """Some hosts take free memory away, and are slow to give it back. That delays the longer, one-worker build most."""
    os.sync()
    for _ in range(2):
        mmap.mmap(-1, TOUCHED_BYTES, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE).close()


def _figure(job: Job, before: Runs, together: Runs, after: Runs) -> Figure:
    """Shared cores differ in speed, and drift. So each turn is set against the mean speed of its own two cores."""
    timed = [
        (harmonic_mean([first.seconds, second.seconds]), two.seconds)
        for first, two, second in zip(before.builds, together.builds, after.builds, strict=True)
    ]
    timed.sort(key=lambda turn: turn[0] / turn[1])
    speed_ups, middle = [one / two for one, two in timed], (len(timed) - 1) // 2
    stolen = sum(two.stolen_seconds for two in together.builds) / sum(2 * two.seconds for two in together.builds)
    cells = {
        "Index": f"`{job.kind}`",
        "Rows": f"{job.rows:,}",
        "Turns": str(len(timed)),
        "One worker": f"{timed[middle][0]:.2f} s",
        "Two workers": f"{timed[middle][1]:.2f} s",
        "Speed-up": f"{speed_ups[middle]:.2f}x",
        "Worst and best turn": f"{speed_ups[0]:.2f}x, {speed_ups[-1]:.2f}x",
        "Stolen": f"{stolen:.0%}",
    }
    return Figure("workers", cells)


def run(settings: Settings) -> Iterator[Figure]:
    if len(builders.CORES) < 2:
        raise RuntimeError("comparing two workers with one takes two cores")
    btree = Job(generated.keys, settings.rows, "id", "btree")
    text, codes, graphs = (kinds.job_of(settings, kind) for kind in ("fts", "ivf_sq", "ivf_hnsw_sq"))
    first, second = builders.CORES[:2]
    with (
        builders.thread_pool(settings, cores=[first]) as one,
        builders.thread_pool(settings, cores=[second]) as other,
        builders.thread_pool(settings, cores=[first, second]) as two,
    ):
        long_text = replace(text, rows=LONGER_TEXT * text.rows)
        for job in (btree, text, long_text, codes, graphs):
            own = settings if job in (long_text, graphs) else replace(settings, runs=MORE_TURNS * settings.runs)
            with turns.in_turns(own, two, (one, job), (two, job), (other, job), before=_touch_free_memory) as runs:
                yield _figure(job, *runs)
