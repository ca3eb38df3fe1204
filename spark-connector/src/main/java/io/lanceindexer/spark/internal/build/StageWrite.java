package io.lanceindexer.spark.internal.build;

import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import org.apache.spark.sql.connector.catalog.SupportsWrite;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.distributions.Distribution;
import org.apache.spark.sql.connector.expressions.SortOrder;
import org.apache.spark.sql.connector.write.BatchWrite;
import org.apache.spark.sql.connector.write.DataWriterFactory;
import org.apache.spark.sql.connector.write.LogicalWriteInfo;
import org.apache.spark.sql.connector.write.PhysicalWriteInfo;
import org.apache.spark.sql.connector.write.RequiresDistributionAndOrdering;
import org.apache.spark.sql.connector.write.Write;
import org.apache.spark.sql.connector.write.WriteBuilder;
import org.apache.spark.sql.connector.write.WriterCommitMessage;
import org.apache.spark.sql.types.StructType;

/**
 * The build of partitions as a DataSourceV2 write. Its commit only collects the tasks' results: the
 * table changes later, once the segments are merged.
 */
final class StageWrite
    implements SupportsWrite, WriteBuilder, RequiresDistributionAndOrdering, BatchWrite {
  /** Makes the writers of a stage's tasks, and says how rows must reach them. */
  interface Writers extends DataWriterFactory {
    int taskCount();

    Distribution distribution();

    SortOrder[] ordering();
  }

  /** The partitions that one task built. */
  static final class Built implements WriterCommitMessage {
    private static final long serialVersionUID = 1L;

    private final HashMap<Integer, byte[]> partitions;

    Built(Map<Integer, byte[]> partitions) {
      this.partitions = new HashMap<>(partitions);
    }
  }

  private final String name;
  private final StructType schema;
  private final Writers writers;
  private final Map<Integer, byte[]> results = new HashMap<>();

  StageWrite(String name, StructType schema, Writers writers) {
    this.name = name;
    this.schema = schema;
    this.writers = writers;
  }

  /** The results of the one attempt of each task that Spark counted. */
  Map<Integer, byte[]> results() {
    return results;
  }

  @Override
  public String name() {
    return name;
  }

  @Override
  public String toString() {
    return name;
  }

  @Override
  @SuppressWarnings("deprecation")
  public StructType schema() {
    return schema;
  }

  @Override
  public Set<TableCapability> capabilities() {
    return Set.of(TableCapability.BATCH_WRITE);
  }

  @Override
  public WriteBuilder newWriteBuilder(LogicalWriteInfo info) {
    return this;
  }

  @Override
  public Write build() {
    return this;
  }

  @Override
  public BatchWrite toBatch() {
    return this;
  }

  @Override
  public Distribution requiredDistribution() {
    return writers.distribution();
  }

  /** Otherwise adaptive execution splits a large partition among several tasks. */
  @Override
  public boolean distributionStrictlyRequired() {
    return true;
  }

  @Override
  public int requiredNumPartitions() {
    return writers.taskCount();
  }

  @Override
  public SortOrder[] requiredOrdering() {
    return writers.ordering();
  }

  @Override
  public DataWriterFactory createBatchWriterFactory(PhysicalWriteInfo info) {
    return writers;
  }

  /**
   * Each attempt writes files of its own, so two may both finish. With the coordinator, losing the
   * executor of the attempt that it chose would fail the whole stage.
   */
  @Override
  public boolean useCommitCoordinator() {
    return false;
  }

  @Override
  public void commit(WriterCommitMessage[] messages) {
    for (WriterCommitMessage message : messages) {
      results.putAll(((Built) message).partitions);
    }
  }

  /** The finished partitions stay for the next run to reuse, or for {@code clean} to remove. */
  @Override
  public void abort(WriterCommitMessage[] messages) {}
}
