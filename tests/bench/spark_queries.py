"""A PySpark application that answers each line of JSON with `sql` by one with its `seconds` and its `rows`."""

import json
import sys
import time

from pyspark.sql import SparkSession


def main() -> None:
    spark = SparkSession.builder.getOrCreate()
    for request in map(json.loads, sys.stdin):
        began = time.perf_counter()
        rows = spark.sql(request["sql"]).collect()
        print(json.dumps({"seconds": time.perf_counter() - began, "rows": rows}), flush=True)
    spark.stop()


if __name__ == "__main__":
    main()
