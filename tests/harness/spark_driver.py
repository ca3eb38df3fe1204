"""A PySpark application that evaluates the expressions on its standard input, each on a thread of its own."""

import json
import sys
import threading
import traceback

from pyspark.sql import SparkSession


def main() -> None:
    spark = SparkSession.builder.getOrCreate()
    printing = threading.Lock()

    def evaluate(number: int, expression: str) -> None:
        try:
            answer = [number, eval(expression, {"spark": spark}), None]
        except Exception:
            answer = [number, None, traceback.format_exc()]
        with printing:
            print("answer", json.dumps(answer, default=str), flush=True)

    for line in sys.stdin:
        threading.Thread(target=evaluate, args=json.loads(line), daemon=True).start()
    spark.stop()


if __name__ == "__main__":
    main()
