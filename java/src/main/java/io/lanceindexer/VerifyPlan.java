package io.lanceindexer;

import io.lanceindexer.internal.NativeLibrary;

/** The checks that together verify an index at one version of its table. */
public final class VerifyPlan extends Encoded {
  private static final long serialVersionUID = 1L;

  private final int checkCount;

  VerifyPlan(byte[] bytes, int checkCount) {
    super(bytes);
    this.checkCount = checkCount;
  }

  /** Reads what {@link #toBytes} gave, and refuses it if it is damaged or of a newer version. */
  public static VerifyPlan fromBytes(byte[] bytes) {
    NativeLibrary.load();
    return new VerifyPlan(bytes.clone(), Native.readVerifyPlan(bytes));
  }

  /** How many checks there are, numbered from 0. */
  public int checkCount() {
    return checkCount;
  }
}
