package io.lanceindexer;

import io.lanceindexer.internal.NativeLibrary;

/** The best rows of one task of a {@link SearchPlan}, without their columns. */
public final class Hits extends Encoded {
  private static final long serialVersionUID = 1L;

  Hits(byte[] bytes) {
    super(bytes);
  }

  /** Reads what {@link #toBytes} gave, and refuses it if it is damaged or of a newer version. */
  public static Hits fromBytes(byte[] bytes) {
    NativeLibrary.load();
    NativeQueries.readHits(bytes);
    return new Hits(bytes.clone());
  }
}
