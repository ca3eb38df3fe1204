package io.lanceindexer.flink.internal.sink;

import java.util.List;
import java.util.UUID;

/** The committable: all that the writers finished for one checkpoint. */
public final class Append {
  final UUID series;
  final long number;

  /** What each writer finished, in a form that only the native library reads. */
  final List<byte[]> parts;

  /** Whether the input ended with it, and no operator is left to index its rows. */
  final boolean last;

  Append(UUID series, long number, List<byte[]> parts, boolean last) {
    this.series = series;
    this.number = number;
    this.parts = List.copyOf(parts);
    this.last = last;
  }

  @Override
  public String toString() {
    return "append " + number + " of series " + series;
  }
}
