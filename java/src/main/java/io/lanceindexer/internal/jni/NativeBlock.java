package io.lanceindexer.internal.jni;

/** A block as {@code blocks.rs} hands it over. */
public final class NativeBlock {
  private final int task;
  private final byte[] bytes;

  NativeBlock(int task, byte[] bytes) {
    this.task = task;
    this.bytes = bytes;
  }

  /** The number of the task that needs it. */
  public int task() {
    return task;
  }

  /** The block's own array. */
  public byte[] bytes() {
    return bytes;
  }
}
