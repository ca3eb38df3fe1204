package io.lanceindexer.spark.internal.build;

import io.lanceindexer.CancelledException;
import io.lanceindexer.LanceIndexerException;
import io.lanceindexer.PartitionResult;
import io.lanceindexer.Plan;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.TimeUnit;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.BigIntVector;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.VarBinaryVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.VectorUnloader;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.ipc.message.ArrowRecordBatch;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.write.DataWriter;
import org.apache.spark.sql.connector.write.WriterCommitMessage;

/**
 * Builds one partition from the rows that Spark sorted.
 *
 * <p>Spark pushes rows and the build pulls batches, so the build has a thread of its own. The task
 * fills one batch while the build encodes the one before.
 */
final class SortedWriter implements DataWriter<InternalRow> {
  private static final int KEY = 0;
  private static final int ADDRESS = 1;
  private static final int BATCH_ROWS = 1 << 15;
  private static final int BATCH_KEY_BYTES = 4 << 20;

  private final OpenTable table;
  private final VectorSchemaRoot filling;
  private final FieldVector keys;
  private final BigIntVector addresses;

  /** An empty element ends the stream. Whoever holds a batch closes it. */
  private final BlockingQueue<Optional<ArrowRecordBatch>> handover = new SynchronousQueue<>();

  private final CompletableFuture<PartitionResult> result = new CompletableFuture<>();
  private final Thread build;
  private int rows;
  private int keyBytes;

  SortedWriter(TableAccess access, Plan plan, int partition) {
    table = OpenTable.inTask(access);
    Schema schema = table.call(builder -> builder.keySchema(plan));
    BufferAllocator allocator = table.newAllocator();
    filling = table.own(builder -> VectorSchemaRoot.create(schema, allocator));
    keys = filling.getVector(KEY);
    addresses = (BigIntVector) filling.getVector(ADDRESS);
    ArrowReader batches = table.own(builder -> new Batches(allocator, schema));
    build = new Thread(() -> build(plan, partition, batches), "lance-indexer-build-" + partition);
    build.setDaemon(true);
    build.start();
  }

  private void build(Plan plan, int partition, ArrowReader batches) {
    try {
      result.complete(
          table.call(builder -> builder.buildDistributedIndex(plan, partition, batches)));
    } catch (Throwable e) {
      result.completeExceptionally(e);
    }
  }

  @Override
  public void write(InternalRow row) {
    if (row.isNullAt(KEY)) {
      keys.setNull(rows);
    } else if (keys instanceof BigIntVector) {
      ((BigIntVector) keys).setSafe(rows, row.getLong(KEY));
    } else {
      byte[] key = row.getBinary(KEY);
      ((VarBinaryVector) keys).setSafe(rows, key);
      keyBytes += key.length;
    }
    addresses.setSafe(rows++, row.getLong(ADDRESS));
    if (rows == BATCH_ROWS || keyBytes >= BATCH_KEY_BYTES) {
      flush();
    }
  }

  private void flush() {
    filling.setRowCount(rows);
    ArrowRecordBatch batch = new VectorUnloader(filling).getRecordBatch();
    filling.clear();
    rows = 0;
    keyBytes = 0;
    try {
      handOver(Optional.of(batch));
    } catch (RuntimeException e) {
      batch.close();
      throw e;
    }
  }

  private void handOver(Optional<ArrowRecordBatch> batch) {
    try {
      while (!handover.offer(batch, 50, TimeUnit.MILLISECONDS)) {
        if (result.isDone()) {
          awaitResult();
          throw new LanceIndexerException("the build of a partition ended before its rows did");
        }
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new CancelledException("the task was interrupted");
    }
  }

  /** The build watches the task's kill flag itself, so this wait needs no interrupt. */
  private PartitionResult awaitResult() {
    try {
      return result.join();
    } catch (CompletionException e) {
      throw e.getCause() instanceof RuntimeException
          ? (RuntimeException) Objects.requireNonNull(e.getCause())
          : e;
    }
  }

  @Override
  public WriterCommitMessage commit() {
    if (rows > 0) {
      flush();
    }
    handOver(Optional.empty());
    PartitionResult built = awaitResult();
    return new StageWrite.Built(Map.of(built.partition(), built.toBytes()));
  }

  @Override
  public void abort() {}

  /** An unfinished build must fail, and never take the rows so far for the whole partition. */
  @Override
  public void close() {
    build.interrupt();
    result.handle((built, failure) -> true).join();
    table.close();
  }

  private final class Batches extends ArrowReader {
    private final Schema schema;

    Batches(BufferAllocator allocator, Schema schema) {
      super(allocator);
      this.schema = schema;
    }

    @Override
    public boolean loadNextBatch() throws IOException {
      prepareLoadNextBatch();
      try {
        Optional<ArrowRecordBatch> batch = handover.take();
        batch.ifPresent(this::loadRecordBatch);
        return batch.isPresent();
      } catch (InterruptedException e) {
        throw new InterruptedIOException("the task ended before its last row");
      }
    }

    @Override
    protected Schema readSchema() {
      return schema;
    }

    @Override
    public long bytesRead() {
      return 0;
    }

    @Override
    protected void closeReadSource() {}
  }
}
