package io.lanceindexer.spark.internal.arrow;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.spark.internal.table.OpenTable;
import java.util.function.BiFunction;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.vectorized.ColumnarBatch;

/** Gives a task the batches of a native stream, and closes the stream's table after it. */
public final class BatchReader implements PartitionReader<ColumnarBatch> {
  private final OpenTable table;
  private final ArrowReader batches;
  private final VectorSchemaRoot batch;

  public BatchReader(
      OpenTable table, BiFunction<DistributedIndexBuilder, BufferAllocator, ArrowReader> open) {
    BufferAllocator allocator = table.newAllocator();
    this.table = table;
    this.batches = table.own(builder -> open.apply(builder, allocator));
    this.batch = table.call(builder -> batches.getVectorSchemaRoot());
  }

  @Override
  public boolean next() {
    return table.call(builder -> batches.loadNextBatch());
  }

  @Override
  public ColumnarBatch get() {
    return new BorrowedBatch(batch.getFieldVectors(), batch.getRowCount());
  }

  @Override
  public void close() {
    table.close();
  }
}
