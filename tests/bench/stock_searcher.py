"""Times stock Lance's searches of one table. `searchers.py` describes its lines of input and output."""

import json
import sys
import time

import lance
import numpy as np
from lance.query import MatchQuery

table = lance.dataset(sys.argv[1])
for request in map(json.loads, sys.stdin):
    column, answer = request["column"], {"seconds": [], "row_ids": [], "scores": []}
    for query in request["queries"]:
        if isinstance(query, str):
            score, search = "_score", {"full_text_query": MatchQuery(query, column), "limit": 10}
        else:
            nearest = {"column": column, "q": np.array(query, "float32"), "k": 10, **request["options"]}
            score, search = "_distance", {"nearest": nearest}
        began = time.perf_counter()
        found = table.to_table(columns=[column, score], with_row_id=True, **search)
        answer["seconds"].append(time.perf_counter() - began)
        answer["row_ids"].append(found["_rowid"].to_pylist())
        answer["scores"] += found[score].to_pylist()
    print(json.dumps(answer), flush=True)
