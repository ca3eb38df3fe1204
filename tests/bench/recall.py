"""How well a vector index answers, against brute force. The vectors have unit length, so the dot product ranks them."""

from dataclasses import dataclass
from pathlib import Path

import faiss
import lance
import numpy as np

from bench.builders import INDEX
from bench.peers import FAISS_FILE, matrix

K = 10
NPROBES = 16
EF = 60
PARTITION_RECALL = 0.9


@dataclass(frozen=True)
class Quality:
    recall: float
    """The share of the true neighbours that a search finds."""
    rows_probed: float = 0
    """The mean rows in the partitions that it probes, if there are several."""
    rows_needed: float = 0
    """The mean rows in as many nearest partitions as hold `PARTITION_RECALL` of the true neighbours."""

    def __str__(self) -> str:
        rows = f" in {self.rows_probed:,.0f}; {self.rows_needed:,.0f}" if self.rows_probed else ""
        return f"{self.recall:.3f}{rows}"


class Truth:
    """The true neighbours of some queries in a table, which is the same for all sides."""

    def __init__(self, path: str, column: str, queries: np.ndarray) -> None:
        table = lance.dataset(path)
        rows = matrix(table, column)
        blocks = (np.argpartition(some @ rows.T, -K)[:, -K:] for some in np.array_split(queries, 20))
        self._places = np.concatenate([block.copy() for block in blocks])
        self._neighbours = rows[self._places]
        self._row_ids = table.to_table(columns=[], with_row_id=True)["_rowid"].to_numpy()[self._places]
        self._column, self._queries = column, queries

    def of_lance(self, path: str, nprobes: int = NPROBES) -> Quality:
        table, search = lance.dataset(path), {"column": self._column, "k": K, "nprobes": nprobes, "ef": EF}
        found = [
            table.to_table(columns=["_distance"], with_row_id=True, nearest=search | {"q": query})["_rowid"].to_numpy()
            for query in self._queries
        ]
        (segment,) = table.stats.index_stats(INDEX)["indices"]
        sizes = np.array([partition["size"] for partition in segment["partitions"]])
        centroids = table.centroids(index_name=INDEX).flatten().to_numpy().reshape(len(sizes), -1)
        return self._quality(_recall(self._row_ids, found), centroids, sizes, nprobes)

    def of_faiss(self, path: str) -> Quality:
        index = faiss.read_index(str(Path(path, FAISS_FILE)))
        lists = faiss.try_extract_index_ivf(index)
        faiss.ParameterSpace().set_index_parameter(index, *(("nprobe", NPROBES) if lists else ("efSearch", EF)))
        recall = _recall(self._places, list(index.search(self._queries, K)[1]))
        if not lists:
            return Quality(recall)
        centroids = lists.quantizer.reconstruct_n(0, lists.nlist)
        if isinstance(index, faiss.IndexPreTransform):
            centroids = index.chain.at(0).reverse_transform(centroids)
        sizes = np.array([lists.invlists.list_size(number) for number in range(lists.nlist)])
        return self._quality(recall, centroids, sizes, NPROBES)

    def _quality(self, recall: float, centroids: np.ndarray, sizes: np.ndarray, nprobes: int) -> Quality:
        if len(sizes) == 1:
            return Quality(recall)

        def distances(points: np.ndarray) -> np.ndarray:
            return (centroids**2).sum(axis=1) - 2 * points @ centroids.T

        probed = distances(self._queries).argsort(axis=1)
        homes = distances(self._neighbours.reshape(-1, centroids.shape[1])).argmin(axis=1).reshape(-1, K)
        turns = np.take_along_axis(probed.argsort(axis=1), homes, axis=1)
        recalls = np.bincount(turns.ravel(), minlength=len(sizes)).cumsum() / turns.size
        rows = sizes[probed].mean(axis=0).cumsum()
        return Quality(recall, rows[:nprobes][-1], np.interp(PARTITION_RECALL, recalls, rows))


def _recall(right: np.ndarray, found: list[np.ndarray]) -> float:
    return float(np.mean([np.isin(*pair).mean() for pair in zip(right, found, strict=True)]))
