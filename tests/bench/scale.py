"""A B-tree of ten times the rows, under the same memory budget of 1 GiB."""

import time
from collections.abc import Iterator

from bench import builders, generated, turns
from bench.frame import Figure, Settings, Target
from bench.turns import Job

TIME = Target(must=12, aim=10.5, at_most=True)
MEMORY = Target(must=1.25, aim=1.1, at_most=True)
PAUSE_SECONDS = 12
"""Some virtual machines give free memory to their host within seconds, and are slow to get it back. Without a pause
the small build would run in what the large one has just freed, and the large one would not."""


def _pause() -> None:
    time.sleep(PAUSE_SECONDS)


def run(settings: Settings) -> Iterator[Figure]:
    few, many = (Job(generated.ids, rows, "id", "btree") for rows in (settings.rows, 10 * settings.rows))
    # A process for each, so that neither's peak has memory that the other left behind.
    with (
        builders.thread_pool(settings) as verifier,
        builders.thread_pool(settings) as first,
        builders.thread_pool(settings) as second,
        turns.in_turns(settings, verifier, (first, few), (second, many), before=_pause) as (small, large),
    ):
        for what, form, before, after, target in (
            ("Time", "{:.2f} s", small.seconds, large.seconds, TIME),
            ("Peak memory", "{:,.0f} MiB", small.peak_mib, large.peak_mib, MEMORY),
        ):
            cells = {
                "Figure": what,
                f"{few.rows:,} rows": form.format(before),
                f"{many.rows:,} rows": form.format(after),
            }
            yield Figure("scale", cells | {"Ratio": f"{after / before:.2f}x"}, after / before, target)
