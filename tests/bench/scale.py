"""Ten times the rows, under the same memory budget of 1 GiB and with default partitions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bench import builders, commands, generated
from bench.cases import cases
from bench.commands import Cost
from bench.frame import Figure, Settings
from bench.turns import Job

SCALED = ("sq", "hnsw", "phrases", "ngram", "bitmap")
"""One for each way of holding rows. `--case` can name others."""


def _cost(settings: Settings, job: Job) -> Cost:
    table = partial(generated.table, settings, job.generate, job.rows)
    with (
        commands.in_turns(settings, table, {"ours": commands.create(job)}) as sides,
        builders.thread_pool(settings) as verifier,
    ):
        verifier.verify(sides["ours"].path)
        return sides["ours"].cost


def run(settings: Settings) -> Iterator[Figure]:
    jobs = {"ids": Job(generated.ids, settings.rows, "id", "btree")}
    jobs |= {name: case.job for name, case in cases(settings).items() if settings.cases or name in SCALED}
    for name, job in settings.chosen(jobs).items():
        options = {option: value for option, value in job.options.items() if option != "num_partitions"}
        few, many = (_cost(settings, replace(job, rows=times * job.rows, options=options)) for times in (1, 10))
        cells = {
            "Case": f"`{name}`",
            "Rows": f"{job.rows:,} and {10 * job.rows:,}",
            "Time": f"{few.seconds:.1f} and {many.seconds:.1f} s",
            "Peak memory": f"{few.peak_mib:,.0f} and {many.peak_mib:,.0f} MiB",
        }
        yield Figure("scale", cells)
