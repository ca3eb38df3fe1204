package io.lanceindexer.spark.internal.read;

import io.lanceindexer.internal.query.ReadPlan;
import io.lanceindexer.spark.internal.task.TaskInput;
import java.util.Arrays;
import java.util.OptionalLong;
import java.util.stream.IntStream;
import org.apache.spark.sql.connector.read.Batch;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.connector.read.Statistics;
import org.apache.spark.sql.connector.read.SupportsReportStatistics;
import org.apache.spark.sql.types.StructType;
import org.jspecify.annotations.Nullable;

/** A planned read of a table's rows, or of their count. */
final class RowScan implements SupportsReportStatistics, Statistics, Batch {
  private final PinnedTable table;
  private final ReadPlan plan;
  private final StructType schema;
  private final boolean counting;
  private final String description;

  RowScan(
      PinnedTable table, ReadPlan plan, StructType schema, boolean counting, String description) {
    this.table = table;
    this.plan = plan;
    this.schema = schema;
    this.counting = counting;
    this.description = description;
  }

  @Override
  public StructType readSchema() {
    return schema;
  }

  @Override
  public String description() {
    return description;
  }

  @Override
  public Batch toBatch() {
    return this;
  }

  @Override
  public InputPartition[] planInputPartitions() {
    return TaskInput.each(IntStream.range(0, taskCount()).boxed());
  }

  /** Spark's sum of no counts is null, so a count always has a task. */
  private int taskCount() {
    return Math.max(plan.taskCount(), counting ? 1 : 0);
  }

  @Override
  public PartitionReaderFactory createReaderFactory() {
    return new RowReaders(table.access(), plan, counting ? schema.size() : 0);
  }

  @Override
  public Statistics estimateStatistics() {
    return this;
  }

  /** At most this many: filters are counted only as far as they rule out fragments. */
  @Override
  public OptionalLong numRows() {
    return OptionalLong.of(counting ? taskCount() : plan.rows());
  }

  @Override
  public OptionalLong sizeInBytes() {
    return OptionalLong.of(numRows().getAsLong() * RowWidths.of(schema));
  }

  /** Spark runs equal scans of a query once. */
  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof RowScan
        && schema.equals(((RowScan) other).schema)
        && Arrays.equals(plan.bytes(), ((RowScan) other).plan.bytes());
  }

  @Override
  public int hashCode() {
    return Arrays.hashCode(plan.bytes());
  }
}
