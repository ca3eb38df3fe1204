package io.lanceindexer.spark;

import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;

/** Makes a DataFrame of a plan. Each line of Spark has its own class for that. */
final class DataFrames {
  private DataFrames() {}

  static Dataset<Row> of(SparkSession spark, LogicalPlan plan) {
    return Dataset.ofRows(spark, plan);
  }
}
