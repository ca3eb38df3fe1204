package io.lanceindexer;

import java.util.function.Supplier;

/** Finds out what became of a commit whose reply was lost, by committing again. */
final class Recommit {
  private static final int ATTEMPTS = 6;
  private static final long FIRST_PAUSE_MILLIS = 100;

  private Recommit() {}

  static <T> T untilKnown(Supplier<T> commit) {
    try {
      return commit.get();
    } catch (CommitUnknownException unknown) {
      for (int attempt = 0; attempt < ATTEMPTS && pause(FIRST_PAUSE_MILLIS << attempt); attempt++) {
        try {
          return commit.get();
        } catch (CommitUnknownException
            | StorageException
            | CancelledException
            | IllegalStateException e) {
          // These say nothing about the first attempt, so they must not pass for a failed commit.
          unknown.addSuppressed(e);
        }
      }
      throw unknown;
    }
  }

  private static boolean pause(long millis) {
    try {
      Thread.sleep(millis);
      return true;
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      return false;
    }
  }
}
