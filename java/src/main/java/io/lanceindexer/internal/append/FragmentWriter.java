package io.lanceindexer.internal.append;

import io.lanceindexer.internal.jni.NativeHandle;
import org.jspecify.annotations.Nullable;

/** New fragments of an {@link AppendTable}. Closing it before {@link #finish} abandons them. */
public final class FragmentWriter implements AutoCloseable {
  private final NativeHandle handle;

  FragmentWriter(NativeHandle handle) {
    this.handle = handle;
  }

  /**
   * Queues the Arrow IPC stream in the first {@code length} bytes, and waits while the queue is
   * full. The bytes are copied, because Lance keeps batches and drops them on threads of its own.
   */
  public void write(byte[] stream, int length) {
    writeStream(handle.id(), stream, length, null);
  }

  /**
   * Deletes the keys in an Arrow IPC stream that has only the key's columns.
   *
   * @param rowsBefore for each key, how many of this writer's rows precede its deletion, whether or
   *     not they have been passed to {@link #write} yet
   */
  public void delete(byte[] stream, int length, long[] rowsBefore) {
    writeStream(handle.id(), stream, length, rowsBefore);
  }

  /** Waits until the rows are in storage, and returns a part for {@link AppendTable#commit}. */
  public byte[] finish() {
    return finishPart(handle.id());
  }

  @Override
  public void close() {
    handle.close();
  }

  private static native void writeStream(
      long writer, byte[] stream, int length, long @Nullable [] rowsBefore);

  private static native byte[] finishPart(long writer);
}
