package io.lanceindexer;

import io.lanceindexer.internal.engine.Blocks;
import io.lanceindexer.internal.jni.NativeBlock;
import java.util.Iterator;
import java.util.NoSuchElementException;
import org.jspecify.annotations.Nullable;

/** The blocks of one split. One thread reads them, and any thread may close the iterator. */
public final class BlockIterator implements Iterator<Block>, AutoCloseable {
  private final Blocks blocks;
  private @Nullable Block next;

  BlockIterator(Blocks blocks) {
    this.blocks = blocks;
  }

  @Override
  public boolean hasNext() {
    if (next == null) {
      NativeBlock block = blocks.next();
      next = block == null ? null : new Block(block.task(), block.bytes());
    }
    return next != null;
  }

  @Override
  public Block next() {
    Block block = hasNext() ? next : null;
    if (block == null) {
      throw new NoSuchElementException();
    }
    next = null;
    return block;
  }

  /** Stops the split and frees its memory. Closing again does nothing. */
  @Override
  public void close() {
    blocks.close();
  }
}
