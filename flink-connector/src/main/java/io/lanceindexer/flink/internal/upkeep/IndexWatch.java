package io.lanceindexer.flink.internal.upkeep;

import org.apache.flink.metrics.MetricGroup;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** What the planner knows of one index of the sink. Times are milliseconds. */
final class IndexWatch {
  private static final Logger LOG = LoggerFactory.getLogger(IndexWatch.class);

  final KeptIndex index;
  final Backlog unindexed;

  /** Of its creation. Afterwards the table's maintenance keeps it. */
  final Backoff backoff = new Backoff();

  private boolean damaged;

  /** The number of rows that were too few to train on. */
  private long tooFew;

  // Metric reporters read these. Only the planner's thread writes them.
  private volatile boolean exists;
  private volatile int segments;

  IndexWatch(KeptIndex index, Backlog unindexed) {
    this.index = index;
    this.unindexed = unindexed;
  }

  void register(MetricGroup operator, Backoff maintenance) {
    MetricGroup metrics = operator.addGroup("index", index.name());
    metrics.gauge("unindexedRows", unindexed::rows);
    metrics.gauge("indexLagMillis", () -> unindexed.lag(System.currentTimeMillis()));
    metrics.gauge("segments", () -> segments);
    metrics.gauge("consecutiveFailures", () -> (exists ? maintenance : backoff).failures());
  }

  boolean exists() {
    return exists;
  }

  /** Takes in a look at the table. A missing index has no segments. */
  void observe(long unindexedRows, int segmentCount, boolean isDamaged, long now) {
    damaged = isDamaged;
    exists = segmentCount > 0;
    segments = segmentCount;
    unindexed.observe(unindexedRows, now);
    if (exists) {
      backoff.reset();
      tooFew = 0;
    }
  }

  boolean needsCreation(long now) {
    boolean enough = unindexed.rows() > tooFew && unindexed.rows() >= index.minRows;
    return !exists && enough && unindexed.isDue(now) && backoff.isOver(now);
  }

  boolean needsMaintenance(long now) {
    return exists && (damaged || unindexed.isDue(now));
  }

  void waitForRows(String reason) {
    if (tooFew == 0) {
      LOG.info("Index {} waits for more rows: {}", index.name(), reason);
    }
    tooFew = unindexed.rows();
  }
}
