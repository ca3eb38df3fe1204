package io.lanceindexer.flink.internal.source;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.internal.query.Queries;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Deque;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.core.io.InputStatus;
import org.apache.flink.table.data.RowData;
import org.apache.flink.util.concurrent.ExecutorThreadFactory;
import org.jspecify.annotations.Nullable;

/** Sends the rows of one split after another. It reads on a thread, so no checkpoint waits. */
final class ScanReader implements SourceReader<RowData, ScanSplit> {
  private final SourceReaderContext context;
  private final Selection selection;
  private final String query;
  private final DistributedIndexBuilder table;
  private final BufferAllocator allocator = new RootAllocator();
  private final ExecutorService thread =
      Executors.newSingleThreadExecutor(new ExecutorThreadFactory("lance-indexer-scan"));

  /** The first is being read. */
  private final Deque<ScanSplit> splits = new ArrayDeque<>();

  /** Completes when a split comes, or the word that none will. */
  private CompletableFuture<Void> assigned = new CompletableFuture<>();

  private boolean noMoreSplits;
  private long rowsSent;
  private Iterator<RowData> sending = Collections.emptyIterator();
  private @Nullable CompletableFuture<List<RowData>> fetched;

  /** Only {@link #thread} touches this. */
  private @Nullable SplitRows open;

  ScanReader(SourceReaderContext context, Selection selection, String query) {
    this.context = context;
    this.selection = selection;
    this.query = query;
    this.table = selection.table.open();
  }

  @Override
  public void start() {
    if (splits.isEmpty()) {
      context.sendSplitRequest();
    }
  }

  @Override
  public void addSplits(List<ScanSplit> more) {
    for (ScanSplit split : more) {
      if (!split.query.equals(query)) {
        throw new InvalidInputException(
            "the savepoint is within a scan of table "
                + selection.table
                + " with other columns, filters or limit; restore it with the same query");
      }
    }
    splits.addAll(more);
    assigned.complete(null);
  }

  @Override
  public void notifyNoMoreSplits() {
    noMoreSplits = true;
    assigned.complete(null);
  }

  @Override
  public InputStatus pollNext(ReaderOutput<RowData> output) {
    if (sending.hasNext()) {
      output.collect(sending.next());
      rowsSent++;
      return InputStatus.MORE_AVAILABLE;
    }
    if (splits.isEmpty()) {
      if (assigned.isDone()) {
        assigned = new CompletableFuture<>();
      }
      return noMoreSplits ? InputStatus.END_OF_INPUT : InputStatus.NOTHING_AVAILABLE;
    }
    if (fetched == null) {
      fetched = fetchOfFirstSplit();
    }
    if (!fetched.isDone()) {
      return InputStatus.NOTHING_AVAILABLE;
    }
    sending = fetched.join().iterator();
    fetched = sending.hasNext() ? fetchOfFirstSplit() : null;
    if (fetched == null) {
      splits.remove();
      rowsSent = 0;
      start();
    }
    return InputStatus.MORE_AVAILABLE;
  }

  private CompletableFuture<List<RowData>> fetchOfFirstSplit() {
    ScanSplit split = splits.element();
    return CompletableFuture.supplyAsync(() -> fetch(split), thread);
  }

  private List<RowData> fetch(ScanSplit split) {
    if (open == null) {
      open = new SplitRows(Queries.inOwnTypes(table), split, selection.type, allocator);
    }
    List<RowData> rows = open.next();
    if (rows.isEmpty()) {
      closeSplit();
    }
    return rows;
  }

  private void closeSplit() {
    if (open != null) {
      open.close();
      open = null;
    }
  }

  @Override
  public CompletableFuture<Void> isAvailable() {
    if (splits.isEmpty() && !noMoreSplits) {
      return assigned;
    }
    // A failure is thrown by the next poll.
    return sending.hasNext() || fetched == null
        ? CompletableFuture.completedFuture(null)
        : fetched.handle((rows, failure) -> null);
  }

  @Override
  public List<ScanSplit> snapshotState(long checkpoint) {
    List<ScanSplit> state = new ArrayList<>(splits);
    if (!state.isEmpty()) {
      state.set(0, state.get(0).at(state.get(0).rowsSent + rowsSent));
    }
    return state;
  }

  @Override
  public void close() {
    // This cancels a running read.
    table.close();
    CompletableFuture<Void> closed = CompletableFuture.runAsync(this::closeSplit, thread);
    thread.shutdown();
    closed.join();
    allocator.close();
  }
}
