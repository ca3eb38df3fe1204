package io.lanceindexer.internal.engine;

import io.lanceindexer.internal.jni.Native;
import io.lanceindexer.internal.jni.NativeBlock;
import io.lanceindexer.internal.jni.NativeHandle;
import org.jspecify.annotations.Nullable;

/** The blocks of one split. One thread reads them, and any thread may close this. */
public final class Blocks implements AutoCloseable {
  private final NativeHandle handle;

  Blocks(NativeHandle handle) {
    this.handle = handle;
  }

  /** The next block, or null after the last. */
  public @Nullable NativeBlock next() {
    return Native.nextBlock(handle.id());
  }

  /** Stops the split and frees its memory. Closing again does nothing. */
  @Override
  public void close() {
    handle.close();
  }
}
