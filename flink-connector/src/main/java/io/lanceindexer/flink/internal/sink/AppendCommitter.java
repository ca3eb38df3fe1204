package io.lanceindexer.flink.internal.sink;

import io.lanceindexer.ConflictException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.internal.upkeep.TableUpkeep;
import io.lanceindexer.internal.append.AppendTable;
import io.lanceindexer.internal.append.AppendTable.Match;
import io.lanceindexer.internal.append.AppendTable.Outcome;
import java.util.Collection;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.connector.sink2.Committer;
import org.apache.flink.api.connector.sink2.CommitterInitContext;
import org.apache.flink.runtime.execution.SuppressRestartsException;

/**
 * Commits appends. It assumes that:
 *
 * <ul>
 *   <li>Flink hands over the appends of a series in order, to one subtask, and stops at a failure;
 *   <li>any append may come again, from any checkpoint or savepoint, however old;
 *   <li>a restore hands over the append of the restored checkpoint before any newer one;
 *   <li>others write, compact and clean the table meanwhile;
 *   <li>the files of a failed commit may be in the table, so it never deletes any.
 * </ul>
 */
final class AppendCommitter implements Committer<Append> {
  private static final long RECENT_CHECK_NANOS = TimeUnit.MINUTES.toNanos(10);

  private final AppendTable table;
  private final TableUpkeep upkeep;
  private final Submission submission;
  private final UUID submissionId;
  private final long restoredCheckpointId;

  private List<byte[]> lastCommittedParts = List.of();
  private long lastRecentCheck = System.nanoTime();

  private volatile long commitMillis;

  AppendCommitter(
      TableSettings settings,
      TableUpkeep upkeep,
      Submission submission,
      CommitterInitContext context) {
    this.table = new AppendTable(settings);
    this.upkeep = upkeep;
    this.submission = submission;
    submissionId = submission.id(context.getJobInfo());
    restoredCheckpointId = context.getRestoredCheckpointId().orElse(-1);
    PendingGauge.keepFirst(context.metricGroup());
    context.metricGroup().gauge("lastCommitMillis", () -> commitMillis);
    if (restoredCheckpointId >= 0 && context.getTaskInfo().getIndexOfThisSubtask() == 0) {
      try {
        table.checkRecentFiles();
      } catch (RuntimeException e) {
        close();
        throw e;
      }
    }
  }

  @Override
  public void commit(Collection<CommitRequest<Append>> requests) throws InterruptedException {
    for (CommitRequest<Append> request : requests) {
      checkEarlierCommits();
      Append append = request.getCommittable();
      Match required = requiredMatch(append);
      long start = System.nanoTime();
      Outcome outcome = table.commit(append.ticket, append.checkpoint, append.parts, required);
      if (outcome.mismatch != null) {
        throw refusal(outcome.mismatch, required);
      } else if (outcome.committed) {
        commitMillis = TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - start);
      } else if (!append.parts.isEmpty()) {
        request.signalAlreadyCommitted();
      }
      if (!append.parts.isEmpty()) {
        lastCommittedParts = append.parts;
      }
      if (append.last) {
        // This commit follows the final checkpoint, and Flink drops what is sent downstream now.
        upkeep.catchUp();
      }
    }
  }

  /** A cleanup that raced with a commit may delete its files long after it. */
  private void checkEarlierCommits() {
    if (System.nanoTime() - lastRecentCheck >= RECENT_CHECK_NANOS) {
      table.checkRecentFiles();
      lastRecentCheck = System.nanoTime();
    }
    if (!lastCommittedParts.isEmpty()) {
      table.checkCommittedFiles(lastCommittedParts);
    }
  }

  private Match requiredMatch(Append append) {
    if (submission.allowsMismatch || append.checkpoint == null) {
      return Match.UNCHECKED;
    }
    if (append.submission.equals(submissionId)) {
      return Match.NOT_AHEAD;
    }
    boolean newest = append.last || append.checkpoint.id == restoredCheckpointId;
    return newest ? Match.EXACT : Match.CONTIGUOUS;
  }

  private RuntimeException refusal(String mismatch, Match required) {
    ConflictException refusal =
        new ConflictException(
            mismatch
                + ". To go on as the table is, set 'sink.restore.allow-mismatch' = 'true', or call"
                + " LanceSink.allowRestoreMismatch(true)");
    // A job that fails for good loses its own checkpoints, and a savepoint that it has claimed.
    boolean losesState = required == Match.NOT_AHEAD || submission.claimsSavepoint;
    return losesState ? refusal : new SuppressRestartsException(refusal);
  }

  @Override
  public void close() {
    table.close();
  }
}
