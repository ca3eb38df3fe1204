package io.lanceindexer.internal;

import io.lanceindexer.Plan;
import io.lanceindexer.ProgressListener;
import io.lanceindexer.Stage;
import java.util.EnumMap;
import java.util.Map;

/** Turns finished tasks into calls of a listener that never overlap or pass a stage's total. */
final class StageProgress implements Engine.TaskCounter {
  private final ProgressListener listener;
  private final Map<Stage, Count> counts = new EnumMap<>(Stage.class);

  private static final class Count {
    private int done;
    private int total;
  }

  StageProgress(ProgressListener listener) {
    this.listener = listener;
  }

  synchronized void planned(Plan plan) {
    listener.onPlan(plan);
  }

  /** Announces a stage that has {@code left} of its {@code total} tasks to run. */
  synchronized void start(Stage stage, int left, int total) {
    reset(stage, left, total);
    report(stage);
  }

  /** Announces the builds once no split is left. An engine runs both stages in one call. */
  synchronized void startAfterSplits(int left, int total) {
    reset(Stage.BUILD, left, total);
    Count splits = count(Stage.SPLIT);
    if (splits.done == splits.total) {
      report(Stage.BUILD);
    }
  }

  @Override
  public synchronized void finished(Stage stage) {
    advance(stage, count(stage).done + 1);
  }

  /** Counts the tasks that the engine did not. */
  synchronized void complete(Stage stage) {
    advance(stage, count(stage).total);
  }

  private void advance(Stage stage, int done) {
    Count count = count(stage);
    if (count.done < count.total) {
      count.done = done;
      report(stage);
      if (stage == Stage.SPLIT && done == count.total) {
        report(Stage.BUILD);
      }
    }
  }

  private void reset(Stage stage, int left, int total) {
    count(stage).done = total - left;
    count(stage).total = total;
  }

  private void report(Stage stage) {
    Count count = count(stage);
    if (count.total > 0) {
      listener.onProgress(stage, count.done, count.total);
    }
  }

  private Count count(Stage stage) {
    return counts.computeIfAbsent(stage, unused -> new Count());
  }
}
