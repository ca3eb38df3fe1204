package io.lanceindexer;

import io.lanceindexer.internal.NativeHandle;

/**
 * Holds blocks by partition until their builds take them: in native memory up to a budget, and on
 * disk past it. Threads may share one. {@link DistributedIndexBuilder#newExchange} makes it.
 */
public final class Exchange implements AutoCloseable {
  final NativeHandle handle;

  Exchange(NativeHandle handle) {
    this.handle = handle;
  }

  /** Adds a block. Blocks may come in any order, and one that came before is dropped. */
  public void put(Block block) {
    Native.putBlock(handle.id(), block.bytes());
  }

  /** Frees the blocks that no build took. Closing again does nothing. */
  @Override
  public void close() {
    handle.close();
  }
}
