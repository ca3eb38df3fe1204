package io.lanceindexer.flink;

/** What a {@link LanceSink} does with a row that does not fit its table. */
public enum OnBadRow {
  /** Fails the job with an error that names the table, the column and the row. */
  FAIL,

  /** Leaves the row out, counts it, and sends it to {@link LanceSink#badRows}. */
  SKIP
}
