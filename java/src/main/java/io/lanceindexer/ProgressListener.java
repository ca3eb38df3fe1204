package io.lanceindexer;

/** Hears of each stage's start and of each finished task. Calls never overlap. */
@FunctionalInterface
public interface ProgressListener {
  /** Ignores all progress. */
  ProgressListener NONE = (stage, done, total) -> {};

  /**
   * Reports that {@code done} of a stage's {@code total} tasks have finished, counting those that
   * an earlier run finished. The merge's total grows if it finds a large segment to copy. The
   * stages start again if the table changes under the build. An exception thrown here fails the
   * build, unless it is already committed.
   */
  void onProgress(Stage stage, int done, int total);

  /** Tells of a build's plan, after each planning and before the next stage starts. */
  default void onPlan(Plan plan) {}
}
