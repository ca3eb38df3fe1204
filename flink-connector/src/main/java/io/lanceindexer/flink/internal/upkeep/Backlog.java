package io.lanceindexer.flink.internal.upkeep;

/** Rows that wait for upkeep, and whether they are enough or old enough. Times are milliseconds. */
final class Backlog {
  private static final long NEVER = Long.MAX_VALUE;

  private final long dueRows;
  private final long dueAge;

  // Metric reporters read these. Only the planner's thread writes them.
  private volatile long rows;
  private volatile long since = NEVER;

  Backlog(long dueRows, long dueAge) {
    this.dueRows = dueRows;
    this.dueAge = dueAge;
  }

  long rows() {
    return rows;
  }

  /** How long the oldest row has been known. */
  long lag(long now) {
    return Math.max(0, now - since);
  }

  void observe(long waiting, long now) {
    rows = waiting;
    since = waiting == 0 ? NEVER : Math.min(since, now);
  }

  /** A job has succeeded, so the rows that still wait came after its start. */
  void workedOff(long jobStart) {
    since = since == NEVER ? NEVER : jobStart;
  }

  boolean isDue(long now) {
    return rows > 0 && (rows >= dueRows || lag(now) >= dueAge);
  }
}
