"""Full-text and each vector kind by the thread pool, against stock Lance on one node with the same options."""

from collections.abc import Iterator
from statistics import mean

import lance
import numpy as np
from lance.query import MatchQuery

from bench import builders, generated, turns
from bench.frame import Figure, Settings
from bench.turns import WARM_UP_ROWS, Job
from harness.answers import scores

LEAST_SHARE_OF_RECALL = 0.95
"""A faster build with less of stock's recall is no result. Training is random, so builds differ by a few per cent."""
TEXT_QUERIES = 10
QUERIES = 1000
"""With a hundred, chance alone moves a recall of 0.6 by 5%."""
NPROBES = 16

TEXT = {"base_tokenizer": "simple", "with_position": False, "stem": True, "remove_stop_words": True}
IVF = {"metric": "l2", "max_iters": 50, "sample_rate": 256}
PQ = {"num_sub_vectors": 16, "num_bits": 8}
HNSW = {"m": 20, "ef_construction": 150, "max_level": 7}
KINDS: dict[str, tuple[int, dict[str, object]]] = {
    "fts": (1, TEXT),
    "ivf_flat": (1, IVF | {"num_partitions": 128}),
    "ivf_sq": (1, IVF | {"num_partitions": 128}),
    "ivf_rq": (1, IVF | {"num_partitions": 128, "num_bits": 5}),
    "ivf_pq": (4, IVF | PQ | {"num_partitions": 32}),
    "ivf_hnsw_flat": (10, IVF | HNSW | {"num_partitions": 4}),
    "ivf_hnsw_sq": (10, IVF | HNSW | {"num_partitions": 4}),
    "ivf_hnsw_pq": (20, IVF | HNSW | PQ | {"num_partitions": 4}),
}
"""By how much each kind's table is shortened, so that all builds take a few seconds, and its options."""


def job_of(settings: Settings, kind: str) -> Job:
    shortened, options = KINDS[kind]
    if kind == "fts":
        return Job(generated.documents, settings.documents, "text", kind, options)
    return Job(generated.vectors, max(settings.vectors // shortened, WARM_UP_ROWS), "vector", kind, options)


def _require_equal_scores(ours: lance.LanceDataset, theirs: lance.LanceDataset) -> None:
    """For one word of each of a few documents, both find the same rows with the same scores."""
    for text in ours.head(TEXT_QUERIES)["text"].to_pylist():
        own, stock = (scores(table, MatchQuery(max(text.split()), "text")) for table in (ours, theirs))
        if not own or own.keys() != stock.keys():
            raise RuntimeError(f"the indexes find {len(own)} and {len(stock)} rows for a word of {text!r}")
        np.testing.assert_allclose([own[row] for row in stock], list(stock.values()), rtol=1e-4)


def _recalls(job: Job, tables: list[lance.LanceDataset]) -> list[float]:
    """The share of each query's ten true neighbours that each index finds."""
    rows = tables[0].to_table(with_row_id=True)
    vectors = rows["vector"].combine_chunks().values.to_numpy().reshape(job.rows, -1)
    queries = generated.vectors(job.rows, job.rows + QUERIES)["vector"].values.to_numpy().reshape(QUERIES, -1)
    ids, squares = rows["_rowid"].to_numpy(), np.einsum("ij,ij->i", vectors, vectors)
    distances = (row for some in np.array_split(queries, 20) for row in squares - 2 * some @ vectors.T)
    truth = [ids[np.argpartition(row, 10)[:10]] for row in distances]

    def recall(table: lance.LanceDataset, query: np.ndarray, right: np.ndarray) -> float:
        nearest = {"column": "vector", "q": query, "k": 10, "nprobes": NPROBES}
        found = table.to_table(columns=["_distance"], with_row_id=True, nearest=nearest)["_rowid"]
        return float(np.isin(right, found.to_numpy()).mean())

    return [mean(recall(table, *pair) for pair in zip(queries, truth, strict=True)) for table in tables]


def run(settings: Settings) -> Iterator[Figure]:
    with builders.thread_pool(settings) as pool, builders.stock_lance() as stock:
        for kind in settings.kinds:
            job = job_of(settings, kind)
            with turns.in_turns(settings, pool, (pool, job), (stock, job)) as (ours, theirs):
                tables = [lance.dataset(runs.path) for runs in (ours, theirs)]
                if kind == "fts":
                    _require_equal_scores(*tables)
                else:
                    own, right = _recalls(job, tables)
                    cells = {"Index": f"`{kind}`", "Thread pool": f"{own:.3f}", "Stock": f"{right:.3f}"}
                    if own < LEAST_SHARE_OF_RECALL * right:
                        raise RuntimeError(f"the recall of {kind} is {own:.3f}, and stock's {right:.3f}")
                    yield Figure("recall", cells)
            speed_up = theirs.seconds / ours.seconds
            cells = {
                "Index": f"`{kind}`",
                "Rows": f"{job.rows:,}",
                "Thread pool": f"{ours.seconds:.2f} s",
                "Of which planning": f"{ours.stage_seconds('plan'):.2f} s",
                "Stock": f"{theirs.seconds:.2f} s",
                "Speed-up": f"{speed_up:.2f}x",
            }
            yield Figure("kinds", cells)
