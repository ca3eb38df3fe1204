"""Vector, text and scalar indexes by the command line, against stock Lance, FAISS, tantivy and DuckDB."""

from collections.abc import Iterator
from functools import partial

import lance
import numpy as np
from lance.query import MatchQuery

from bench import builders, commands, generated
from bench.cases import Case, cases
from bench.commands import Side
from bench.frame import Figure, Settings
from bench.recall import NPROBES, Truth
from bench.turns import Job
from harness.answers import scores

OURS, ONE_CORE, STOCK = "Ours", "Ours, one core", "Stock"
LEAST_SHARE_OF_RECALL = 0.95
"""A faster build with less of stock's recall is no result. Training is random, so builds differ by a few per cent."""
QUERIES = 500
WORDS = ("anchor", "harvest", "lantern", "river", "justice")


def _require_equal_scores(job: Job, sides: dict[str, Side]) -> None:
    tables = [lance.dataset(sides[name].path) for name in (OURS, STOCK)]
    for word in WORDS:
        own, stock = (scores(table, MatchQuery(word, job.column)) for table in tables)
        if own.keys() != stock.keys():
            raise RuntimeError(f"the indexes find {len(own)} and {len(stock)} rows for {word!r}")
        np.testing.assert_allclose([own[row] for row in stock], list(stock.values()), rtol=1e-4)


def _quality(name: str, case: Case, sides: dict[str, Side]) -> Figure:
    job = case.job
    queries = job.generate(job.rows, job.rows + QUERIES)[job.column].flatten().to_numpy().reshape(QUERIES, -1)
    truth = Truth(sides[OURS].path, job.column, queries)
    found = {side: truth.of_lance(sides[side].path) for side in (OURS, STOCK)}
    ours, stock = found[OURS], found[STOCK]
    # Uneven partitions find more with as many probes, because they read more.
    if ours.rows_probed:
        ours = truth.of_lance(sides[OURS].path, max(1, int(NPROBES * stock.rows_probed / ours.rows_probed)))
    if ours.recall < LEAST_SHARE_OF_RECALL * stock.recall:
        raise RuntimeError(f"the recall of {name} is {ours}, and stock's {stock}")
    if case.peer:
        found[case.peer] = truth.of_faiss(sides[case.peer].path)
    cells = {"Case": f"`{name}`"} | {side: str(found.get(side, "")) for side in (OURS, STOCK, "FAISS")}
    return Figure("recall", cells | {"Ours, in stock's rows": f"{ours.recall:.3f}"})


def _times(name: str, case: Case, sides: dict[str, Side]) -> Figure:
    ours = sides[OURS].cost
    fastest = min(sides[side].cost.seconds for side in (STOCK, case.peer) if side)
    cells = {
        "Case": f"`{name}`",
        "Rows": f"{case.job.rows:,}",
        OURS: str(ours),
        STOCK: str(sides[STOCK].cost),
        "Peer": f"{case.peer} {sides[case.peer].cost}" if case.peer else "",
        "Against the faster": f"{fastest / ours.seconds:.1f}x",
        "Against one core": f"{sides[ONE_CORE].cost.seconds / ours.seconds:.1f}x",
        "Peak, ours and stock": f"{ours.peak_mib:,.0f} and {sides[STOCK].cost.peak_mib:,.0f} MiB",
    }
    return Figure("workloads", cells)


def run(settings: Settings) -> Iterator[Figure]:
    for name, case in settings.chosen(cases(settings)).items():
        job = case.job
        stock = commands.peer("stock", index=builders.INDEX, column=job.column, kind=job.kind, options=job.options)
        rivals = {OURS: commands.create(job), STOCK: stock, ONE_CORE: commands.on_one_core(commands.create(job))}
        if case.peer:
            rivals[case.peer] = commands.peer(case.peer, column=job.column, **case.peer_arguments)
        with commands.in_turns(settings, partial(generated.table, settings, job.generate, job.rows), rivals) as sides:
            with builders.thread_pool(settings) as verifier:
                verifier.verify(sides[OURS].path)
            if job.kind == "fts":
                _require_equal_scores(job, sides)
            elif job.column == "vector":
                yield _quality(name, case, sides)
            yield _times(name, case, sides)
