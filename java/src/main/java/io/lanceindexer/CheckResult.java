package io.lanceindexer;

import io.lanceindexer.internal.NativeLibrary;

/** What one check of a {@link VerifyPlan} found. */
public final class CheckResult extends Encoded {
  private static final long serialVersionUID = 1L;

  CheckResult(byte[] bytes) {
    super(bytes);
  }

  /** Reads what {@link #toBytes} gave, and refuses it if it is damaged or of a newer version. */
  public static CheckResult fromBytes(byte[] bytes) {
    NativeLibrary.load();
    Native.readCheckResult(bytes);
    return new CheckResult(bytes.clone());
  }
}
