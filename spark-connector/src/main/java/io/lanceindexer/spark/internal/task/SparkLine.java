package io.lanceindexer.spark.internal.task;

import io.lanceindexer.InvalidInputException;
import scala.util.Properties;

/** Refuses a Spark that a jar was not built for, before a missing method says it obscurely. */
public final class SparkLine {
  private SparkLine() {}

  /** {@code line} is {@code 3.5} or {@code 4}. */
  public static void require(String line, String scala) {
    require(
        line,
        scala,
        org.apache.spark.package$.MODULE$.SPARK_VERSION(),
        Properties.versionNumberString());
  }

  static void require(String line, String scala, String runningSpark, String runningScala) {
    if (!runningSpark.startsWith(line + ".") || !runningScala.startsWith(scala + ".")) {
      throw new InvalidInputException(
          String.format(
              "lance-indexer-spark-%s.jar is for Spark %s with Scala %s, and this is Spark %s with"
                  + " Scala %s; use lance-indexer-spark-3.5.jar on Spark 3.5 with Scala 2.12, and"
                  + " lance-indexer-spark-4.jar on Spark 4",
              line, line, scala, runningSpark, runningScala));
    }
  }
}
