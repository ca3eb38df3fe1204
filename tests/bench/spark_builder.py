"""A PySpark application that runs `CREATE INDEX`. `builders.py` describes its lines of input and output.

A stage's seconds are those of all its tasks together, and `driver` is the time in which no stage ran.
"""

import json
import sys
import time

from pyspark.sql import SparkSession


def stage_seconds(spark: SparkSession, group: str, seconds: float) -> dict[str, float]:
    context, tracker = spark.sparkContext._jsc.sc(), spark.sparkContext.statusTracker()
    context.listenerBus().waitUntilEmpty()
    stages = dict.fromkeys(("train", "split", "build", "merge", "copy"), 0.0) | {"driver": seconds}
    for number in {n for job in tracker.getJobIdsForGroup(group) for n in tracker.getJobInfo(job).stageIds}:
        stage = context.statusStore().lastStageAttempt(number)
        if stage.numCompleteTasks():
            # One job, and so one description, has the stages on both sides of a shuffle.
            described = stage.description().get().rpartition(": ")[2]
            name = "split" if stage.shuffleWriteBytes() else "build" if stage.shuffleReadBytes() else described
            stages[name] = stages.get(name, 0.0) + stage.executorRunTime() / 1000
            stages["driver"] -= (stage.completionTime().get().getTime() - stage.submissionTime().get().getTime()) / 1000
    return stages


def main() -> None:
    spark = SparkSession.builder.getOrCreate()
    for number, request in enumerate(map(json.loads, sys.stdin)):
        statement = "CREATE INDEX {index} ON lake.`{path}` USING {kind} (`{column}`)".format(**request)
        if options := ", ".join(f"{name} = '{value}'" for name, value in request["options"].items()):
            statement += f" OPTIONS ({options})"
        spark.sparkContext.setJobGroup(str(number), statement)
        began = time.perf_counter()
        spark.sql(statement)
        seconds = time.perf_counter() - began
        print(json.dumps({"seconds": seconds, "stages": stage_seconds(spark, str(number), seconds)}), flush=True)
    spark.stop()


if __name__ == "__main__":
    main()
