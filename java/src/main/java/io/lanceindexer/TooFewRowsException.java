package io.lanceindexer;

/** The table has too few rows to train the index. More rows mend it. */
public final class TooFewRowsException extends InvalidInputException {
  private static final long serialVersionUID = 1L;

  /** An exception whose message names the cause. */
  public TooFewRowsException(String message) {
    super(message);
  }
}
