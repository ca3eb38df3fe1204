package io.lanceindexer.internal;

import java.util.function.LongSupplier;

/**
 * Owns an entry of the native handle table. The id is a number that is never reused, not a pointer,
 * so a call that races with {@link #close} is cancelled or refused and never reads freed memory.
 */
public final class NativeHandle implements AutoCloseable {
  private final long id;

  /** Loads the native library, and owns the entry that {@code open} adds. */
  public NativeHandle(LongSupplier open) {
    NativeLibrary.load();
    id = open.getAsLong();
  }

  /** How many handles of this class loader are open. Tests use it to find leaks. */
  public static int liveCount() {
    NativeLibrary.load();
    return count();
  }

  /** What a native method takes. After {@link #close} it throws {@link IllegalStateException}. */
  public long id() {
    return id;
  }

  /** Cancels the calls that use the entry, which is freed when the last of them returns. */
  @Override
  public void close() {
    release(id);
  }

  private static native void release(long id);

  private static native int count();
}
