package io.lanceindexer.internal.engine;

/** Hears of a job's stages, by the names that {@code job/schedule.rs} gives them, and of splits. */
public interface Progress {
  /** Ignores all progress. */
  Progress NONE = (stage, done, total) -> {};

  /** Tells that {@code done} of a stage's {@code total} tasks have finished. */
  void report(String stage, int done, int total);

  /** Tells of a build's plan. */
  default void planned(byte[] plan) {}
}
