package io.lanceindexer.internal;

import java.io.Serializable;

/** A search, pinned to one version of its table and cut into tasks. It holds no credentials. */
public final class SearchPlan implements Serializable {
  private static final long serialVersionUID = 1L;

  private final byte[] bytes;
  private final int taskCount;
  private final boolean needsStatistics;

  /** For {@link Queries#planSearch}. */
  public SearchPlan(byte[] bytes, int taskCount, boolean needsStatistics) {
    this.bytes = bytes;
    this.taskCount = taskCount;
    this.needsStatistics = needsStatistics;
  }

  /** The plan as the native library reads it. */
  public byte[] bytes() {
    return bytes;
  }

  /** How many tasks there are, numbered from 0. */
  public int taskCount() {
    return taskCount;
  }

  /** Whether every task must gather statistics before any searches. */
  public boolean needsStatistics() {
    return needsStatistics;
  }
}
