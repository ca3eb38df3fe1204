package io.lanceindexer;

import java.io.Serializable;

/** About 1 MiB at most of rows, on their way from a split to a partition. */
public final class Block implements Serializable {
  private static final long serialVersionUID = 1L;

  private final int partition;
  private final byte[] bytes;

  /** A block that an engine has moved. It keeps {@code bytes} without copying them. */
  public Block(int partition, byte[] bytes) {
    this.partition = partition;
    this.bytes = bytes;
  }

  /** The partition whose build needs this block. */
  public int partition() {
    return partition;
  }

  /** The block's own array, which must not be changed. */
  public byte[] bytes() {
    return bytes;
  }
}
