package io.lanceindexer.spark.internal.build;

import io.lanceindexer.Plan;
import io.lanceindexer.spark.internal.arrow.BatchReader;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import io.lanceindexer.spark.internal.task.TaskInput;
import java.util.List;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.distributions.Distribution;
import org.apache.spark.sql.connector.distributions.Distributions;
import org.apache.spark.sql.connector.expressions.Expressions;
import org.apache.spark.sql.connector.expressions.NullOrdering;
import org.apache.spark.sql.connector.expressions.SortDirection;
import org.apache.spark.sql.connector.expressions.SortOrder;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.connector.write.DataWriter;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.vectorized.ColumnarBatch;

/**
 * The path of {@code sort = 'engine'} for one segment: a columnar scan of {@code key} and {@code
 * _rowaddr}, which Spark cuts into ranges and sorts.
 *
 * <p>Spark sorts keys and never values, because its order of floats and strings is not Lance's.
 */
final class KeySort implements StageScan.Readers, StageWrite.Writers {
  private static final long serialVersionUID = 1L;

  private final TableAccess access;
  private final Plan plan;
  private final List<Integer> partitions;
  private final StructType schema;

  KeySort(TableAccess access, Plan plan, int segment, StructType schema) {
    this.access = access;
    this.plan = plan;
    this.partitions = plan.partitionsOf(segment);
    this.schema = schema;
  }

  @Override
  public StructType schema() {
    return schema;
  }

  @Override
  public int taskCount() {
    return partitions.size();
  }

  /** Ranges of keys alone would give one task all the nulls, or all rows of a frequent value. */
  @Override
  public Distribution distribution() {
    return Distributions.ordered(ordering());
  }

  @Override
  public SortOrder[] ordering() {
    return new SortOrder[] {ascending("key"), ascending("_rowaddr")};
  }

  private static SortOrder ascending(String column) {
    return Expressions.sort(
        Expressions.column(column), SortDirection.ASCENDING, NullOrdering.NULLS_FIRST);
  }

  @Override
  public boolean supportColumnarReads(InputPartition task) {
    return true;
  }

  @Override
  public PartitionReader<InternalRow> createReader(InputPartition task) {
    throw new UnsupportedOperationException("keys are read in columns only");
  }

  @Override
  public PartitionReader<ColumnarBatch> createColumnarReader(InputPartition task) {
    return new BatchReader(
        OpenTable.inTask(access),
        (builder, allocator) -> builder.scanKeys(plan, TaskInput.numberOf(task), allocator));
  }

  @Override
  public DataWriter<InternalRow> createWriter(int task, long attempt) {
    return new SortedWriter(access, plan, partitions.get(task));
  }
}
