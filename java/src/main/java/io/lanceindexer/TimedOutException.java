package io.lanceindexer;

/** A search or lookup passed its timeout, and was cancelled. */
public final class TimedOutException extends LanceIndexerException {
  private static final long serialVersionUID = 1L;

  /** An exception whose message names the cause. */
  public TimedOutException(String message) {
    super(message);
  }
}
