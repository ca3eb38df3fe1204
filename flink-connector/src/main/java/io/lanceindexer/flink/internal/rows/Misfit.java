package io.lanceindexer.flink.internal.rows;

import org.jspecify.annotations.Nullable;

/** Why a row does not fit its table. */
public final class Misfit {
  /** The path of the column at fault, unless the row as a whole is. */
  public final @Nullable String column;

  /** The cause, which names the column. */
  public final String reason;

  /** Whether the row is still one of its declared type, which Flink can copy and serialize. */
  public final boolean wellTyped;

  Misfit(@Nullable String column, String reason, boolean wellTyped) {
    this.column = column;
    this.reason = reason;
    this.wellTyped = wellTyped;
  }

  static Misfit of(String column, String cause) {
    return new Misfit(column, "column " + column + " " + cause, true);
  }

  static Misfit ofType(String column, String cause) {
    return new Misfit(column, "column " + column + " is not of the declared type: " + cause, false);
  }
}
