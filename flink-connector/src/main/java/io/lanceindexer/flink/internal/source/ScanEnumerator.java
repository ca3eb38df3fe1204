package io.lanceindexer.flink.internal.source;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;
import org.jspecify.annotations.Nullable;

/** Gives each reader that asks the next split. */
final class ScanEnumerator implements SplitEnumerator<ScanSplit, List<ScanSplit>> {
  private final SplitEnumeratorContext<ScanSplit> context;
  private final Deque<ScanSplit> waiting;

  ScanEnumerator(SplitEnumeratorContext<ScanSplit> context, List<ScanSplit> splits) {
    this.context = context;
    this.waiting = new ArrayDeque<>(splits);
  }

  @Override
  public void start() {}

  @Override
  public void addReader(int subtask) {}

  @Override
  public void handleSplitRequest(int subtask, @Nullable String host) {
    if (!context.registeredReaders().containsKey(subtask)) {
      // It failed after it had asked.
      return;
    }
    if (waiting.isEmpty()) {
      context.signalNoMoreSplits(subtask);
    } else {
      context.assignSplit(waiting.remove(), subtask);
    }
  }

  @Override
  public void addSplitsBack(List<ScanSplit> splits, int subtask) {
    waiting.addAll(splits);
  }

  @Override
  public List<ScanSplit> snapshotState(long checkpoint) {
    return new ArrayList<>(waiting);
  }

  @Override
  public void close() {}
}
