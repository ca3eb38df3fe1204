package io.lanceindexer;

/** The steps of a build, in order, and the step of a verification. */
public enum Stage {
  /** Pins a version of the table, and trains what the tasks share. */
  PLAN,
  /** Rewrites fragments, before their indexes are built. Only a maintenance has this stage. */
  COMPACT,
  /** Cuts groups of fragments into blocks. Only some index types have this stage. */
  SPLIT,
  /** Builds partitions. */
  BUILD,
  /** Merges partitions into segments. */
  MERGE,
  /** Adds the segments to the table. */
  COMMIT,
  /** Compares an index with its table. */
  VERIFY
}
