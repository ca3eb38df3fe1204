package io.lanceindexer;

import io.lanceindexer.internal.engine.Progress;
import java.util.Locale;

/** Puts what the driver and its engine tell into the public types. */
final class Engines {
  private static final int MAX_CAUSE_DEPTH = 32;

  private Engines() {}

  /** Digs a task's exception out of an engine's wrappers. */
  static RuntimeException unwrap(Exception failure) {
    if (failure instanceof InterruptedException) {
      Thread.currentThread().interrupt();
      return new CancelledException("the thread was interrupted");
    }
    Throwable cause = failure;
    for (int depth = 0; cause != null && depth < MAX_CAUSE_DEPTH; depth++) {
      if (cause instanceof LanceIndexerException) {
        return (LanceIndexerException) cause;
      }
      cause = cause.getCause();
    }
    return failure instanceof RuntimeException
        ? (RuntimeException) failure
        : new LanceIndexerException("the engine failed: " + failure.getMessage(), failure);
  }

  static Progress reportingTo(ProgressListener listener) {
    return new Progress() {
      @Override
      public void report(String stage, int done, int total) {
        listener.onProgress(Stage.valueOf(stage.toUpperCase(Locale.ROOT)), done, total);
      }

      @Override
      public void planned(byte[] plan) {
        listener.onPlan(new Plan(plan));
      }
    };
  }
}
