package io.lanceindexer;

/** The steps of a build, in order, and those that only a verification or a maintenance has. */
public enum Stage {
  /** Pins a version of the table, and trains what the tasks share. */
  PLAN,
  /** Cuts groups of fragments into blocks. Only some index types have this stage. */
  SPLIT,
  /** Builds partitions. */
  BUILD,
  /** Merges partitions into segments. */
  MERGE,
  /** Adds the segments to the table. */
  COMMIT,
  /** Compares an index with its table. */
  VERIFY,
  /** Rewrites fragments, before their indexes are built. */
  COMPACT
}
