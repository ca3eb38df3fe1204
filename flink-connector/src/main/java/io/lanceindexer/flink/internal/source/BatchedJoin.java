package io.lanceindexer.flink.internal.source;

import io.lanceindexer.CancelledException;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.LanceIndexerException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.internal.rows.MembersReader;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Collectors;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.IntVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.flink.metrics.Counter;
import org.apache.flink.metrics.MetricGroup;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.util.concurrent.ExecutorThreadFactory;
import org.jspecify.annotations.Nullable;

/**
 * Answers the queries of an asynchronous join from a recent version of a table. Those that arrive
 * during one call make the next, so a batch grows with the load, and a lone query does not wait.
 */
final class BatchedJoin<Q> implements AutoCloseable {
  /** What differs between kinds of join. */
  interface Calls<Q> {
    /** Fixes the table's latest version. */
    byte[] pin(DistributedIndexBuilder table);

    /** Rows whose first column is the place in {@code queries} that they answer. */
    ArrowReader rows(
        DistributedIndexBuilder table, byte[] pinned, List<Q> queries, BufferAllocator allocator);
  }

  private static final int MOST_QUERIES = 65_536;
  private static final int ATTEMPTS = 5;

  private final Calls<Q> calls;
  private final RowType type;
  private final Duration maxStaleness;
  private final Counter batches;
  private final DistributedIndexBuilder table;
  private final BufferAllocator allocator = new RootAllocator();
  private final BlockingQueue<Request<Q>> waiting = new LinkedBlockingQueue<>();
  private final AtomicBoolean scheduled = new AtomicBoolean();
  private final ExecutorService thread =
      Executors.newSingleThreadExecutor(new ExecutorThreadFactory("lance-indexer-join"));

  private volatile boolean closed;
  private byte @Nullable [] pinned;
  private long pinnedAtNanos;

  BatchedJoin(
      TableSettings settings,
      RowType type,
      Duration maxStaleness,
      MetricGroup metrics,
      Calls<Q> calls) {
    this.calls = calls;
    this.type = type;
    this.maxStaleness = maxStaleness;
    this.batches = metrics.counter("lanceBatches");
    this.table = settings.open();
  }

  CompletableFuture<Collection<RowData>> ask(Q query) {
    Request<Q> request = new Request<>(query);
    waiting.add(request);
    if (!scheduled.getAndSet(true)) {
      thread.execute(this::answerWaiting);
    }
    return request.answer;
  }

  private void answerWaiting() {
    scheduled.set(false);
    List<Request<Q>> batch = new ArrayList<>();
    while (!closed && waiting.drainTo(batch, MOST_QUERIES) > 0) {
      try {
        List<List<RowData>> rows =
            fromRecentVersion(batch.stream().map(it -> it.query).collect(Collectors.toList()));
        batches.inc();
        for (int i = 0; i < batch.size(); i++) {
          batch.get(i).answer.complete(rows.get(i));
        }
      } catch (IOException | RuntimeException | Error e) {
        batch.forEach(request -> request.answer.completeExceptionally(e));
      }
      batch.clear();
    }
  }

  /** Lance reports a file that a cleanup has deleted in many ways, so any failure pins again. */
  private List<List<RowData>> fromRecentVersion(List<Q> queries) throws IOException {
    for (int attempt = 1; ; attempt++) {
      try {
        long now = System.nanoTime();
        if (pinned == null || Duration.ofNanos(now - pinnedAtNanos).compareTo(maxStaleness) >= 0) {
          pinned = calls.pin(table);
          pinnedAtNanos = now;
        }
        try (ArrowReader rows = calls.rows(table, pinned, queries, allocator)) {
          return byQuery(rows, queries.size());
        }
      } catch (InvalidInputException | CancelledException e) {
        throw e;
      } catch (LanceIndexerException e) {
        pinned = null;
        if (attempt == ATTEMPTS) {
          throw e;
        }
      }
    }
  }

  private List<List<RowData>> byQuery(ArrowReader rows, int queries) throws IOException {
    List<List<RowData>> answers = new ArrayList<>(queries);
    while (answers.size() < queries) {
      answers.add(new ArrayList<>(1));
    }
    VectorSchemaRoot batch = rows.getVectorSchemaRoot();
    while (rows.loadNextBatch()) {
      List<FieldVector> vectors = batch.getFieldVectors();
      IntVector places = (IntVector) vectors.get(0);
      MembersReader reader = new MembersReader(type, vectors.subList(1, vectors.size()));
      for (int row = 0; row < batch.getRowCount(); row++) {
        answers.get(places.get(row)).add(reader.read(row));
      }
    }
    return answers;
  }

  @Override
  public void close() {
    closed = true;
    // This cancels a running call.
    table.close();
    CompletableFuture<Void> freed = CompletableFuture.runAsync(allocator::close, thread);
    thread.shutdown();
    freed.join();
  }

  private static final class Request<Q> {
    final Q query;
    final CompletableFuture<Collection<RowData>> answer = new CompletableFuture<>();

    Request(Q query) {
      this.query = query;
    }
  }
}
