package io.lanceindexer.spark.internal.read;

import io.lanceindexer.internal.query.Queries;
import io.lanceindexer.internal.query.ReadPlan;
import io.lanceindexer.spark.internal.arrow.BatchReader;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import io.lanceindexer.spark.internal.task.IteratorReader;
import io.lanceindexer.spark.internal.task.TaskInput;
import java.util.Collections;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.vectorized.ColumnVector;
import org.apache.spark.sql.vectorized.ColumnarBatch;

/** The tasks of a {@link RowScan}. */
final class RowReaders implements PartitionReaderFactory {
  private static final long serialVersionUID = 1L;
  private static final int EMPTY_BATCH_ROWS = 1 << 16;

  private final TableAccess access;
  private final ReadPlan plan;
  private final int counts;

  /** With {@code counts} above zero, a task gives one row that has its count so many times. */
  RowReaders(TableAccess access, ReadPlan plan, int counts) {
    this.access = access;
    this.plan = plan;
    this.counts = counts;
  }

  /** Tasks that bring their own plan. Spark makes the factory before it has the runtime filters. */
  static InputPartition[] tasksOf(ReadPlan plan) {
    return IntStream.range(0, plan.taskCount())
        .mapToObj(number -> new FilteredTask(plan, number))
        .toArray(InputPartition[]::new);
  }

  private static final class FilteredTask implements InputPartition {
    private static final long serialVersionUID = 1L;

    private final ReadPlan plan;
    private final int number;

    FilteredTask(ReadPlan plan, int number) {
      this.plan = plan;
      this.number = number;
    }
  }

  private BatchReader read(ReadPlan planned, int task) {
    return new BatchReader(
        OpenTable.forQuery(access),
        (builder, allocator) -> Queries.of(builder).readRows(planned, task, allocator));
  }

  @Override
  public boolean supportColumnarReads(InputPartition task) {
    return counts == 0;
  }

  @Override
  public PartitionReader<InternalRow> createReader(InputPartition task) {
    return IteratorReader.ofRow(Collections.nCopies(counts, count(task)).toArray());
  }

  @Override
  public PartitionReader<ColumnarBatch> createColumnarReader(InputPartition task) {
    if (task instanceof FilteredTask) {
      return read(((FilteredTask) task).plan, ((FilteredTask) task).number);
    }
    if (!plan.columns().isEmpty()) {
      return read(plan, TaskInput.numberOf(task));
    }
    return new IteratorReader<>(
        LongStream.iterate(count(task), left -> left > 0, left -> left - EMPTY_BATCH_ROWS)
            .mapToInt(left -> (int) Math.min(left, EMPTY_BATCH_ROWS))
            .mapToObj(rows -> new ColumnarBatch(new ColumnVector[0], rows))
            .iterator());
  }

  private long count(InputPartition task) {
    if (plan.taskCount() == 0) {
      return 0;
    }
    try (OpenTable table = OpenTable.forQuery(access)) {
      return table.call(builder -> Queries.of(builder).countRows(plan, TaskInput.numberOf(task)));
    }
  }
}
