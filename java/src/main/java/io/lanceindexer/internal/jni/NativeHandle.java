package io.lanceindexer.internal.jni;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.LongSupplier;

/**
 * Owns an entry of the native handle table. The id is a number that is never reused, not a pointer,
 * so a call that races with {@link #close} is cancelled or refused and never reads freed memory.
 */
public final class NativeHandle implements AutoCloseable {
  private static final List<Runnable> CACHES = new CopyOnWriteArrayList<>();

  private final long id;

  /** Owns the entry that {@code open} adds. */
  public NativeHandle(LongSupplier open) {
    id = open.getAsLong();
  }

  /** Registers a cache that keeps handles open on purpose. {@code forget} closes them. */
  public static void addCache(Runnable forget) {
    CACHES.add(forget);
  }

  /** Empties the caches, and counts the open handles of this class loader, to find leaks. */
  public static int liveCount() {
    CACHES.forEach(Runnable::run);
    return NativeLibrary.isLoaded() ? count() : 0;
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
