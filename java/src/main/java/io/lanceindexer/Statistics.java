package io.lanceindexer;

import io.lanceindexer.internal.NativeLibrary;

/** One task's share of the statistics that all tasks of a {@link SearchPlan} score with. */
public final class Statistics extends Encoded {
  private static final long serialVersionUID = 1L;

  Statistics(byte[] bytes) {
    super(bytes);
  }

  /** Reads what {@link #toBytes} gave, and refuses it if it is damaged or of a newer version. */
  public static Statistics fromBytes(byte[] bytes) {
    NativeLibrary.load();
    NativeQueries.readStatistics(bytes);
    return new Statistics(bytes.clone());
  }
}
