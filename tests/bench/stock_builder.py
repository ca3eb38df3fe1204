"""Builds indexes with stock Lance. `builders.py` describes its lines of input and output.

The argument `one-node` asks for one ordinary build. With `merged`, threads build a segment for each fragment, as
lance-spark and lance-ray do, and the segments are then merged into one.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import lance


def on_one_node(path: str, index: str, column: str, kind: str, options: dict[str, object]) -> dict[str, float]:
    table = lance.dataset(path)
    if kind.startswith("ivf_"):
        table.create_index(column, kind.upper(), index, **options)
    else:
        table.create_scalar_index(column, kind.upper(), index, **options)
    return {}


def merged(path: str, index: str, column: str, kind: str, options: dict[str, object]) -> dict[str, float]:
    def build(number: int) -> lance.Index:
        return lance.dataset(path).create_index_uncommitted(
            column, kind.upper(), index, fragment_ids=[number], **options
        )

    table = lance.dataset(path)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        segments = list(threads.map(build, [fragment.fragment_id for fragment in table.get_fragments()]))
    began = time.perf_counter()
    segment = table.merge_existing_index_segments(segments)
    seconds = {"merge": time.perf_counter() - began}
    table.commit_existing_index_segments(index, column, [segment])
    return seconds


if __name__ == "__main__":
    create = {"one-node": on_one_node, "merged": merged}[sys.argv[1]]
    for request in map(json.loads, sys.stdin):
        del request["action"]
        start = time.perf_counter()
        stages = create(**request)
        print(json.dumps({"seconds": time.perf_counter() - start, "stages": stages}), flush=True)
