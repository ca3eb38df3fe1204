"""A B-tree of ten times the rows, under the same memory budget of 1 GiB."""

from collections.abc import Iterator

from bench import builders, generated, turns
from bench.frame import Figure, Settings
from bench.turns import Job


def run(settings: Settings) -> Iterator[Figure]:
    few, many = (Job(generated.ids, rows, "id", "btree") for rows in (settings.rows, 10 * settings.rows))
    # A process for each, so that neither's peak has memory that the other left behind.
    with (
        builders.thread_pool(settings) as verifier,
        builders.thread_pool(settings) as first,
        builders.thread_pool(settings) as second,
        turns.in_turns(settings, verifier, (first, few), (second, many)) as (small, large),
    ):
        for what, form, before, after in (
            ("Time", "{:.2f} s", small.seconds, large.seconds),
            ("Peak memory", "{:,.0f} MiB", small.peak_mib, large.peak_mib),
        ):
            cells = {
                "Figure": what,
                f"{few.rows:,} rows": form.format(before),
                f"{many.rows:,} rows": form.format(after),
            }
            yield Figure("scale", cells | {"Ratio": f"{after / before:.2f}x"})
