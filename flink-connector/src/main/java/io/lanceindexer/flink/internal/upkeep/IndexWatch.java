package io.lanceindexer.flink.internal.upkeep;

import java.util.UUID;
import org.apache.flink.metrics.MetricGroup;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** What the planner knows of one index, and when its next job is due. Times are milliseconds. */
final class IndexWatch {
  private static final Logger LOG = LoggerFactory.getLogger(IndexWatch.class);
  private static final long NEVER = Long.MAX_VALUE;
  private static final long FIRST_PAUSE = 1000;
  private static final long LONGEST_PAUSE = 300_000;
  private static final int LASTING_FAILURES = 3;

  final KeptIndex index;
  private final long dueRows;
  private final long dueAge;

  private boolean exists;
  private boolean damaged;
  private @Nullable UUID job;
  private long jobStart;
  private long pauseEnd;

  /** The number of rows that were too few to train on. */
  private long tooFew;

  // Metric reporters read these. Only the planner's thread writes them.
  private volatile long unindexedRows;
  private volatile long behindSince = NEVER;
  private volatile int segments;
  private volatile int failures;

  IndexWatch(KeptIndex index, long dueRows, long dueAge) {
    this.index = index;
    this.dueRows = dueRows;
    this.dueAge = dueAge;
  }

  void register(MetricGroup operator) {
    MetricGroup metrics = operator.addGroup("index", index.name());
    metrics.gauge("unindexedRows", () -> unindexedRows);
    metrics.gauge("indexLagMillis", () -> lag(System.currentTimeMillis()));
    metrics.gauge("segments", () -> segments);
    metrics.gauge("consecutiveFailures", () -> failures);
  }

  boolean exists() {
    return exists;
  }

  /** The job that is under way. */
  @Nullable UUID job() {
    return job;
  }

  /** How long the oldest unindexed row has been known. */
  long lag(long now) {
    return Math.max(0, now - behindSince);
  }

  /** Takes in a look at the table. A missing index has no segments. */
  void observe(long unindexed, int segmentCount, boolean isDamaged, long now) {
    damaged = isDamaged;
    exists = segmentCount > 0;
    segments = segmentCount;
    unindexedRows = unindexed;
    behindSince = unindexed == 0 ? NEVER : Math.min(behindSince, now);
    if (unindexed == 0 && !damaged) {
      failures = 0;
    }
  }

  boolean isDue(long now) {
    boolean enough = unindexedRows > tooFew && (exists || unindexedRows >= index.minRows);
    boolean behind = enough && (unindexedRows >= dueRows || lag(now) >= dueAge);
    return job == null && now >= pauseEnd && (behind || damaged);
  }

  UUID start(long now) {
    UUID started = UUID.randomUUID();
    job = started;
    jobStart = now;
    return started;
  }

  void succeed() {
    job = null;
    failures = 0;
    tooFew = 0;
    // Whatever is still unindexed came after the plan.
    behindSince = behindSince == NEVER ? NEVER : jobStart;
  }

  void waitForRows(String reason) {
    if (tooFew == 0) {
      LOG.info("Index {} waits for more rows: {}", index.name(), reason);
    }
    job = null;
    damaged = false;
    tooFew = unindexedRows;
  }

  /** Ends the job that is under way. */
  void fail(String reason, long now) {
    job = null;
    countFailure(reason, now);
  }

  /** Counts a failure, and puts off the next job for twice as long as the last time. */
  void countFailure(String reason, long now) {
    int count = failures + 1;
    failures = count;
    pauseEnd = now + Math.min(LONGEST_PAUSE, FIRST_PAUSE << Math.min(count - 1, Short.SIZE));
    if (count < LASTING_FAILURES) {
      LOG.warn("Indexing for {} failed, and is tried again: {}", index.name(), reason);
    } else {
      LOG.error("Indexing for {} has failed {} times in a row: {}", index.name(), count, reason);
    }
  }
}
