package io.lanceindexer.internal.engine;

import java.io.Serializable;

/** One task of a {@link Round}. */
public final class Task implements Serializable {
  private static final long serialVersionUID = 1L;

  private final int number;
  final byte[] input;

  Task(int number, byte[] input) {
    this.number = number;
    this.input = input;
  }

  /** Blocks name their task by it. */
  public int number() {
    return number;
  }
}
