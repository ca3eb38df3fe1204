package io.lanceindexer.flink.internal.upkeep;

import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The failures in a row of one kind of job, and the pause after them. Times are milliseconds. */
final class Backoff {
  private static final Logger LOG = LoggerFactory.getLogger(Backoff.class);
  private static final long FIRST_PAUSE = 1000;
  private static final long LONGEST_PAUSE = 300_000;
  private static final int LASTING_FAILURES = 3;

  private long pauseEnd;

  /** Metric reporters read it. Only the planner's thread writes it. */
  private volatile int failures;

  int failures() {
    return failures;
  }

  boolean isOver(long now) {
    return now >= pauseEnd;
  }

  void reset() {
    failures = 0;
    pauseEnd = 0;
  }

  /** Puts off the next job for twice as long as the last time, unless this one only lost a race. */
  void fail(UpkeepJob job, RuntimeException failure, long now) {
    if (UpkeepJob.isLostRace(failure)) {
      LOG.info("{} gave way to another writer, and starts again: {}", job, failure.getMessage());
      return;
    }
    int count = failures + 1;
    failures = count;
    pauseEnd = now + Math.min(LONGEST_PAUSE, FIRST_PAUSE << Math.min(count - 1, Short.SIZE));
    if (count < LASTING_FAILURES) {
      LOG.warn("{} failed, and is tried again: {}", job, failure.toString());
    } else {
      LOG.error("{} has failed {} times in a row", job, count, failure);
    }
  }
}
