package io.lanceindexer.spark;

import io.lanceindexer.internal.Queries;
import io.lanceindexer.internal.ReadPlan;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.Objects;
import java.util.stream.LongStream;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.vectorized.ColumnVector;
import org.apache.spark.sql.vectorized.ColumnarBatch;
import org.jspecify.annotations.Nullable;

/** The tasks of a {@link RowScan}. */
final class RowReaders implements PartitionReaderFactory {
  private static final long serialVersionUID = 1L;
  private static final int EMPTY_ROWS_AT_ONCE = 1 << 16;

  private static final class Task implements InputPartition {
    private static final long serialVersionUID = 1L;

    private final int number;

    Task(int number) {
      this.number = number;
    }
  }

  private final TableAccess access;
  private final ReadPlan plan;
  private final int counts;

  /** With {@code counts} above zero, a task gives one row that has its count so many times. */
  RowReaders(TableAccess access, ReadPlan plan, int counts) {
    this.access = access;
    this.plan = plan;
    this.counts = counts;
  }

  static InputPartition task(int number) {
    return new Task(number);
  }

  @Override
  public boolean supportColumnarReads(InputPartition task) {
    return counts == 0;
  }

  @Override
  public PartitionReader<InternalRow> createReader(InputPartition task) {
    Object[] row = Collections.nCopies(counts, count((Task) task)).toArray();
    return new Listed<>(List.<InternalRow>of(new GenericInternalRow(row)).iterator());
  }

  @Override
  public PartitionReader<ColumnarBatch> createColumnarReader(InputPartition task) {
    if (!plan.columns().isEmpty()) {
      return new Columns((Task) task);
    }
    return new Listed<>(
        LongStream.iterate(count((Task) task), left -> left > 0, left -> left - EMPTY_ROWS_AT_ONCE)
            .mapToInt(left -> (int) Math.min(left, EMPTY_ROWS_AT_ONCE))
            .mapToObj(rows -> new ColumnarBatch(new ColumnVector[0], rows))
            .iterator());
  }

  private long count(Task task) {
    if (plan.taskCount() == 0) {
      return 0;
    }
    try (OpenTable table = OpenTable.forQuery(access)) {
      return table.call(builder -> Queries.of(builder).countRows(plan, task.number));
    }
  }

  private final class Columns implements PartitionReader<ColumnarBatch> {
    private final OpenTable table = OpenTable.forQuery(access);
    private final BufferAllocator allocator = table.own(builder -> new RootAllocator());
    private final ArrowReader rows;
    private final VectorSchemaRoot batch;

    Columns(Task task) {
      rows = table.own(builder -> Queries.of(builder).readRows(plan, task.number, allocator));
      batch = table.call(builder -> rows.getVectorSchemaRoot());
    }

    @Override
    public boolean next() {
      return table.call(builder -> rows.loadNextBatch());
    }

    @Override
    public ColumnarBatch get() {
      return new LentBatch(batch.getFieldVectors(), batch.getRowCount());
    }

    @Override
    public void close() {
      table.close();
    }
  }

  private static final class Listed<T> implements PartitionReader<T> {
    private final Iterator<T> items;
    private @Nullable T current;

    Listed(Iterator<T> items) {
      this.items = items;
    }

    @Override
    public boolean next() {
      current = items.hasNext() ? items.next() : null;
      return current != null;
    }

    @Override
    public T get() {
      return Objects.requireNonNull(current);
    }

    @Override
    public void close() {}
  }
}
