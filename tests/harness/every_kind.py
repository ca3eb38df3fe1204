"""A table with a column for each kind of index, and what any release of stock Lance must find through them."""

import json

import lance
import pyarrow as pa
from lance.query import MinHashQuery

from harness import answers, tables

_CLUSTERS = {"num_partitions": 2}
_CODES = {**_CLUSTERS, "num_sub_vectors": 8}

# For each kind, the column of `events` that it gets a copy of, and its options. `rtree` is left out, because
# pylance needs more packages to query it.
KINDS: dict[str, tuple[str, dict[str, object]]] = {
    "btree": ("amount", {"zone_size": 64}),
    "bitmap": ("label", {}),
    "label_list": ("tags", {}),
    "ngram": ("text", {}),
    "fm": ("title", {}),
    "zonemap": ("amount", {"rows_per_zone": 8}),
    "bloomfilter": ("id", {"number_of_items": 64}),
    "minhash": ("text", {}),
    "json": ("document", {"path": "amount"}),
    "fts": ("text", {"with_position": True}),
    "ivf_flat": ("vector", _CLUSTERS),
    "ivf_pq": ("vector", _CODES),
    "ivf_sq": ("vector", _CLUSTERS),
    "ivf_rq": ("vector", _CLUSTERS),
    "ivf_hnsw_flat": ("vector", _CLUSTERS),
    "ivf_hnsw_pq": ("vector", _CODES),
    "ivf_hnsw_sq": ("vector", _CLUSTERS),
}
_FILTERS = {
    "label_list": "array_has_any(label_list_column, ['kelt', 'zox'])",
    "ngram": "contains(ngram_column, 'kenk')",
    "fm": "contains(fm_column, 'lt ba')",
    "bloomfilter": "bloomfilter_column IN (5, 512, 9999)",
    "json": "json_get_int(json_column, 'amount') > 400",
}
# Far below what any training gives these rows, and far above the 0.02 of misread codes.
_LEAST_RECALL = 0.5


def rows() -> pa.Table:
    events = tables.events(0, 600)
    documents = [json.dumps(row) for row in events.select(["amount"]).to_pylist()]
    events = events.append_column("document", pa.array(documents, pa.json_()))
    events = events.append_column("title", events["text"].fill_null(""))
    return pa.table({"id": events["id"]} | {f"{kind}_column": events[source] for kind, (source, _) in KINDS.items()})


def assert_read_rightly(path: str) -> None:
    """Each index is named after its kind."""
    table = lance.dataset(path)
    for kind, (source, _) in KINDS.items():
        column = f"{kind}_column"
        answers.assert_covered(table, kind)
        if kind in _FILTERS:
            answers.assert_filters_equal_scan(table, kind, [_FILTERS[kind]])
        elif source == "vector":
            assert answers.recall(table, column, queries=10) >= _LEAST_RECALL, kind
        elif kind == "fts":
            answers.assert_finds_words(table, column, tables.WORDS[:4])
        elif kind == "minhash":
            longest = max(table.to_table(columns=["id", column]).to_pylist(), key=lambda row: len(row[column] or ""))
            similar = table.to_table(columns=["id", "_distance"], nearest=MinHashQuery(longest[column], column))
            assert longest["id"] in similar["id"].to_pylist()
        else:
            answers.assert_equals_scan(table, kind, column)
