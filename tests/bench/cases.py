"""The builds that are timed as whole processes."""

from dataclasses import dataclass, field

from bench import generated
from bench.embedding import glosses
from bench.frame import Settings
from bench.turns import Job

GLOSS_ROWS = 115_000
"""WordNet has some more, which serve as queries."""
GRAPH = {"m": 20, "ef_construction": 150}


@dataclass(frozen=True)
class Case:
    job: Job
    peer: str | None = None
    """The library, besides stock Lance, that does this work fastest."""
    peer_arguments: dict[str, object] = field(default_factory=dict)


def _vector(generate: generated.Generator, rows: int, kind: str, partitions: int, **options: object) -> Job:
    return Job(generate, rows, "vector", kind, {"metric": "cosine", "num_partitions": partitions, **options})


def cases(settings: Settings) -> dict[str, Case]:
    def ivf(kind: str, partitions: int, **options: object) -> Job:
        return _vector(generated.vectors, settings.vectors, kind, partitions, **options)

    def text(kind: str, **options: object) -> Job:
        return Job(generated.articles, settings.documents, "text", kind, options)

    def page(column: str, kind: str) -> Job:
        return Job(generated.pages, -(-settings.rows // 2), column, kind)

    def graph(generate: generated.Generator, rows: int) -> Case:
        recipe = {"factory": f"HNSW{GRAPH['m']},SQ8", "ef_construction": GRAPH["ef_construction"]}
        return Case(_vector(generate, rows, "ivf_hnsw_sq", 1, **GRAPH), "FAISS", recipe)

    phrases = text("fts", with_position=True, remove_stop_words=False)
    return {
        "sq": Case(ivf("ivf_sq", 1024), "FAISS", {"factory": "IVF1024,SQ8"}),
        "sq_8192": Case(ivf("ivf_sq", 8192)),
        "rq": Case(ivf("ivf_rq", 1024, num_bits=5), "FAISS", {"factory": "RR,IVF1024,RaBitQ5"}),
        "pq": Case(ivf("ivf_pq", 1024, num_sub_vectors=96), "FAISS", {"factory": "IVF1024,PQ96np"}),
        "hnsw": graph(generated.vectors, -(-settings.vectors // 6)),
        "gloss_sq": Case(_vector(glosses, GLOSS_ROWS, "ivf_sq", 512), "FAISS", {"factory": "IVF512,SQ8"}),
        "gloss_hnsw": graph(glosses, GLOSS_ROWS),
        "text": Case(text("fts"), "tantivy", {"index_option": "freq"}),
        "phrases": Case(phrases, "tantivy", {"index_option": "position"}),
        "icu": Case(text("fts", base_tokenizer="icu")),
        "ngram": Case(text("ngram")),
        "urls": Case(page("url", "btree"), "DuckDB"),
        "bitmap": Case(page("customer", "bitmap")),
        "labels": Case(page("tags", "label_list")),
        "bloom": Case(page("url", "bloomfilter")),
    }
