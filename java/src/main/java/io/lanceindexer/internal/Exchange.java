package io.lanceindexer.internal;

import io.lanceindexer.Block;
import io.lanceindexer.PartitionResult;
import io.lanceindexer.Plan;

/**
 * Holds blocks by partition for their builds: in native memory up to a budget, and on disk past it.
 * Threads may share one. {@link Stages#newExchange} makes it.
 */
public interface Exchange extends AutoCloseable {
  /** Adds a block. Blocks may come in any order, and one that comes again counts once. */
  void put(Block block);

  /**
   * Runs a split without copying its blocks through the JVM, and keeps those of some partitions.
   */
  void putSplit(Plan plan, int split, int[] partitions);

  /** Builds a partition from its blocks. They stay here until that succeeds. */
  PartitionResult build(Plan plan, int partition);

  /** Frees the blocks, and cancels the builds that read them. Closing again does nothing. */
  @Override
  void close();
}
