package io.lanceindexer;

import io.lanceindexer.internal.NativeHandle;

/**
 * Holds blocks by partition for their builds: in native memory up to a budget, and on disk past it.
 * Threads may share one. {@link DistributedIndexBuilder#newExchange} makes it.
 */
public final class Exchange implements AutoCloseable {
  final NativeHandle handle;

  Exchange(NativeHandle handle) {
    this.handle = handle;
  }

  /** Adds a block. Blocks may come in any order, and one that comes again counts once. */
  public void put(Block block) {
    Native.putBlock(handle.id(), block.bytes());
  }

  /** Frees the blocks, and cancels the builds that read them. Closing again does nothing. */
  @Override
  public void close() {
    handle.close();
  }
}
