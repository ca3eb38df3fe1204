package io.lanceindexer.flink.internal.batch;

import io.lanceindexer.PartitionResult;
import io.lanceindexer.Plan;
import io.lanceindexer.TableSettings;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.api.java.tuple.Tuple1;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.jspecify.annotations.Nullable;

/**
 * Builds partitions from the rows that Flink sorted, one after the other. Flink pushes rows and a
 * build pulls an Arrow stream, so each build has a thread of its own.
 */
final class SortedBuilder extends PartitionBuilder<Tuple1<String>> {
  private static final long serialVersionUID = 1L;
  private static final int BATCH_CHARS = 1 << 20;
  private static final long FAILURE_CHECK_MILLIS = 50;

  private final Plan plan;
  private transient @Nullable Build build;

  SortedBuilder(TableSettings settings, Plan plan) {
    super(settings);
    this.plan = plan;
  }

  @Override
  public void processElement(StreamRecord<Tuple1<String>> record) throws Exception {
    String row = record.getValue().f0;
    int partition = SortKeys.partition(row);
    if (build == null || build.partition != partition) {
      endInput();
      build = new Build(partition);
    }
    build.add(row);
  }

  @Override
  public void endInput() throws Exception {
    if (build != null) {
      report(build.partition, build.finish().toBytes());
      build = null;
    }
  }

  @Override
  public void close() throws Exception {
    try {
      if (build != null) {
        // The thread needs the job's classes until it has freed its memory.
        build.thread.interrupt();
        build.thread.join();
      }
    } finally {
      super.close();
    }
  }

  /** A running build, and the rows on their way to it. An empty batch ends them. */
  private final class Build {
    private final int partition;
    private final BlockingQueue<List<String>> batches = new ArrayBlockingQueue<>(2);
    private final FutureTask<PartitionResult> result = new FutureTask<>(this::run);
    private final Thread thread;
    private List<String> batch = new ArrayList<>();
    private int chars;

    Build(int partition) {
      this.partition = partition;
      thread = new Thread(result, "lance-indexer-build-" + partition);
      thread.start();
    }

    private PartitionResult run() throws IOException {
      try (BufferAllocator allocator = new RootAllocator();
          ArrowReader rows = new Rows(allocator, table.keySchema(plan), batches)) {
        return table.buildDistributedIndex(plan, partition, rows);
      }
    }

    void add(String row) throws InterruptedException, ExecutionException {
      batch.add(row);
      chars += row.length();
      if (chars >= BATCH_CHARS) {
        handOver();
      }
    }

    PartitionResult finish() throws InterruptedException, ExecutionException {
      if (!batch.isEmpty()) {
        handOver();
      }
      handOver();
      return result.get();
    }

    private void handOver() throws InterruptedException, ExecutionException {
      while (!batches.offer(batch, FAILURE_CHECK_MILLIS, TimeUnit.MILLISECONDS)) {
        if (result.isDone()) {
          result.get();
          throw new IllegalStateException("partition " + partition + " ended before its rows");
        }
      }
      batch = new ArrayList<>();
      chars = 0;
    }
  }

  private static final class Rows extends ArrowReader {
    private final Schema schema;
    private final BlockingQueue<List<String>> batches;

    Rows(BufferAllocator allocator, Schema schema, BlockingQueue<List<String>> batches) {
      super(allocator);
      this.schema = schema;
      this.batches = batches;
    }

    @Override
    public boolean loadNextBatch() throws IOException {
      try {
        List<String> rows = batches.take();
        SortKeys.unpack(rows, getVectorSchemaRoot());
        return !rows.isEmpty();
      } catch (InterruptedException e) {
        throw new InterruptedIOException("the task was cancelled");
      }
    }

    @Override
    public long bytesRead() {
      return 0;
    }

    @Override
    protected void closeReadSource() {}

    @Override
    protected Schema readSchema() {
      return schema;
    }
  }
}
