package io.lanceindexer.internal.engine;

/** Turns rounds and finished tasks into reports that never overlap or pass a stage's total. */
final class StageProgress {
  private final Progress listener;
  private Count splits = new Count("", 0, 0);
  private Count tasks = splits;

  private final class Count {
    private final String stage;
    private final int total;
    private int done;

    Count(String stage, int done, int left) {
      this.stage = stage;
      this.done = done;
      this.total = done + left;
    }

    boolean isComplete() {
      return done == total;
    }

    void report() {
      if (total > 0) {
        listener.report(stage, done, total);
      }
    }
  }

  StageProgress(Progress listener) {
    this.listener = listener;
  }

  /** Forgets the stage under way, because the job starts again. */
  synchronized void reset() {
    splits = new Count("", 0, 0);
    tasks = splits;
  }

  /** Completes the stage before the round's own, and announces that. */
  synchronized void begin(Round round) {
    if (round.stage().equals(tasks.stage)) {
      if (round.name().equals(Round.COPY)) {
        tasks = new Count(tasks.stage, tasks.total, round.tasks().size());
        tasks.report();
      }
      return;
    }
    complete();
    round.plan().ifPresent(listener::planned);
    // Planning and a commit are each one step.
    int left = round.isPlanning() || round.isLast() ? 1 : round.tasks().size();
    splits = new Count("split", round.resumedSplits, round.splits().size());
    tasks = new Count(round.stage(), round.resumedTasks, left);
    reportSplits();
  }

  synchronized void splitFinished() {
    if (!splits.isComplete()) {
      splits.done++;
      reportSplits();
    }
  }

  synchronized void taskFinished() {
    if (!tasks.isComplete() && !tasks.stage.equals(Round.PLAN)) {
      tasks.done++;
      tasks.report();
    }
  }

  /** Counts the splits that the engine did not. */
  synchronized void completeSplits() {
    if (!splits.isComplete()) {
      splits.done = splits.total;
      reportSplits();
    }
  }

  /** Counts the tasks that the engine did not. */
  synchronized void complete() {
    if (!tasks.isComplete()) {
      tasks.done = tasks.total;
      tasks.report();
    }
  }

  /** The tasks are announced once no split is left. */
  private void reportSplits() {
    splits.report();
    if (splits.isComplete()) {
      tasks.report();
    }
  }
}
