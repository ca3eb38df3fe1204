package io.lanceindexer.spark.internal.read;

import io.lanceindexer.internal.query.Queries;
import io.lanceindexer.internal.query.ReadPlan;
import io.lanceindexer.spark.internal.arrow.BatchReader;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import io.lanceindexer.spark.internal.task.IteratorReader;
import io.lanceindexer.spark.internal.task.TaskInput;
import java.util.Collections;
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
    if (!plan.columns().isEmpty()) {
      return new BatchReader(
          OpenTable.forQuery(access),
          (builder, allocator) ->
              Queries.of(builder).readRows(plan, TaskInput.numberOf(task), allocator));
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
