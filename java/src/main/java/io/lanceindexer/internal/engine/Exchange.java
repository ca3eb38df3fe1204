package io.lanceindexer.internal.engine;

import io.lanceindexer.internal.jni.Native;
import io.lanceindexer.internal.jni.NativeHandle;
import io.lanceindexer.internal.jni.NativeTable;

/**
 * Holds blocks for their tasks: in native memory up to a budget, and on disk past it. Threads may
 * share one.
 */
public final class Exchange implements AutoCloseable {
  private final NativeTable table;
  private final NativeHandle blocks;

  Exchange(NativeTable table, NativeHandle blocks) {
    this.table = table;
    this.blocks = blocks;
  }

  /** Adds a block. Blocks may come in any order, and one that comes again counts once. */
  public void put(byte[] block) {
    Native.putBlock(blocks.id(), block);
  }

  /** Runs a split without copying its blocks through the JVM. */
  void putSplit(Round round, int split) {
    Native.splitInto(table.id(), round.state, split, blocks.id());
  }

  /** Runs a task on its blocks. They stay here until that succeeds. */
  public byte[] run(Round round, int task) {
    return run(round.state, task);
  }

  /** Likewise builds a partition of a plan. */
  public byte[] run(byte[] plan, int partition) {
    return Native.runTask(table.id(), plan, partition, Worker.NO_INPUT, blocks.id());
  }

  /** Frees the blocks, and cancels the tasks that read them. Closing again does nothing. */
  @Override
  public void close() {
    blocks.close();
  }
}
