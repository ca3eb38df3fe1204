package io.lanceindexer.spark.internal.build;

import io.lanceindexer.spark.internal.task.TaskInput;
import java.io.Serializable;
import java.util.List;
import java.util.Set;
import org.apache.spark.sql.connector.catalog.SupportsRead;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.read.Batch;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/**
 * A stage as a DataSourceV2 scan, with one Spark task for each input.
 *
 * <p>What all tasks share, such as the plan, belongs in the readers, which Spark broadcasts. The
 * plan pins the table's version, so a task that runs again reads the same rows.
 */
final class StageScan implements SupportsRead, ScanBuilder, Scan, Batch {
  /** Makes the readers of a stage's tasks. */
  interface Readers extends PartitionReaderFactory {
    StructType schema();
  }

  private final String name;
  private final List<? extends Serializable> inputs;
  private final Readers readers;

  StageScan(String name, List<? extends Serializable> inputs, Readers readers) {
    this.name = name;
    this.inputs = inputs;
    this.readers = readers;
  }

  @Override
  public String name() {
    return name;
  }

  @Override
  public String description() {
    return name;
  }

  @Override
  @SuppressWarnings("deprecation")
  public StructType schema() {
    return readers.schema();
  }

  @Override
  public StructType readSchema() {
    return readers.schema();
  }

  @Override
  public Set<TableCapability> capabilities() {
    return Set.of(TableCapability.BATCH_READ);
  }

  @Override
  public ScanBuilder newScanBuilder(CaseInsensitiveStringMap options) {
    return this;
  }

  @Override
  public Scan build() {
    return this;
  }

  @Override
  public Batch toBatch() {
    return this;
  }

  @Override
  public InputPartition[] planInputPartitions() {
    return TaskInput.each(inputs.stream());
  }

  @Override
  public PartitionReaderFactory createReaderFactory() {
    return readers;
  }
}
