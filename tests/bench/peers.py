"""The same work by stock Lance and by other libraries. Each reads the Lance table and writes its result to disk.

The arguments are a function's name, and its keywords as JSON. A library is imported only in the run that times it.
"""

import json
import os
import sys
from pathlib import Path

import lance
import numpy as np

from bench.stock_builder import on_one_node

FAISS_FILE = "index.faiss"
TANTIVY_HEAP_BYTES = 1 << 30


def matrix(table: lance.LanceDataset, column: str) -> np.ndarray:
    """A vector column, copied once."""
    rows = np.empty((table.count_rows(), table.schema.field(column).type.list_size), "float32")
    values = rows.reshape(-1)
    for batch in table.to_batches(columns=[column]):
        more = batch[0].flatten().to_numpy()
        values[: len(more)], values = more, values[len(more) :]
    return rows


def faiss(path: str, column: str, factory: str, ef_construction: int | None = None) -> None:
    import faiss

    rows = matrix(lance.dataset(path), column)
    index = faiss.index_factory(rows.shape[1], factory)
    if ef_construction:
        index.hnsw.efConstruction = ef_construction
    index.train(rows)
    index.add(rows)
    faiss.write_index(index, str(Path(path, FAISS_FILE)))


def tantivy(path: str, column: str, index_option: str) -> None:
    import tantivy

    folder = Path(path, "tantivy")
    folder.mkdir()
    fields = tantivy.SchemaBuilder()
    fields.add_text_field(column, index_option=index_option, tokenizer_name="en_stem")
    writer = tantivy.Index(fields.build(), str(folder)).writer(TANTIVY_HEAP_BYTES, len(os.sched_getaffinity(0)))
    for batch in lance.dataset(path).to_batches(columns=[column]):
        for text in batch[0].to_pylist():
            entry = tantivy.Document()
            entry.add_text(column, text)
            writer.add_document(entry)
    writer.commit()
    writer.wait_merging_threads()


def duckdb(path: str, column: str) -> None:
    """A B-tree's work without its format: the values and their row addresses, sorted into a Parquet file."""
    import duckdb

    rows = lance.dataset(path).scanner(columns=[column], with_row_address=True).to_reader()
    duckdb.from_arrow(rows).sort(duckdb.ColumnExpression(column)).to_parquet(str(Path(path, "sorted.parquet")))


def stock_upkeep(path: str) -> None:
    lance.dataset(path).optimize.compact_files()
    lance.dataset(path).optimize.optimize_indices()


if __name__ == "__main__":
    functions = {
        "stock": on_one_node,
        "stock_upkeep": stock_upkeep,
        "FAISS": faiss,
        "tantivy": tantivy,
        "DuckDB": duckdb,
    }
    functions[sys.argv[1]](**json.loads(sys.argv[2]))
