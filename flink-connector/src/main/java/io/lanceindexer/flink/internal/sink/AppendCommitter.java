package io.lanceindexer.flink.internal.sink;

import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.internal.upkeep.IndexUpkeep;
import io.lanceindexer.internal.append.AppendTable;
import java.util.Collection;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.connector.sink2.Committer;
import org.apache.flink.metrics.MetricGroup;

/**
 * Commits appends. It assumes that:
 *
 * <ul>
 *   <li>Flink hands over the appends of a series in order, to one subtask, and stops at a failure;
 *   <li>any append may come again, from any checkpoint or savepoint, however old;
 *   <li>others write, compact and clean the table meanwhile;
 *   <li>the files of a failed commit may be in the table, so it never deletes any.
 * </ul>
 */
final class AppendCommitter implements Committer<Append> {
  private final AppendTable table;
  private final IndexUpkeep upkeep;
  private volatile long commitMillis;

  AppendCommitter(TableSettings settings, IndexUpkeep upkeep, MetricGroup metrics) {
    this.table = new AppendTable(settings);
    this.upkeep = upkeep;
    metrics.gauge("lastCommitMillis", () -> commitMillis);
  }

  @Override
  public void commit(Collection<CommitRequest<Append>> requests) throws InterruptedException {
    for (CommitRequest<Append> request : requests) {
      Append append = request.getCommittable();
      long start = System.nanoTime();
      if (table.commit(append.series, append.number, append.parts)) {
        commitMillis = TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - start);
      } else if (!append.parts.isEmpty()) {
        request.signalAlreadyCommitted();
      }
      if (append.last) {
        // This commit follows the final checkpoint, and Flink drops what is sent downstream now.
        upkeep.catchUp();
      }
    }
  }

  @Override
  public void close() {
    table.close();
  }
}
