package io.lanceindexer;

/** The thread was interrupted, and still is, or what it used was closed during the call. */
public final class CancelledException extends LanceIndexerException {
  private static final long serialVersionUID = 1L;

  /** An exception whose message names the cause. */
  public CancelledException(String message) {
    super(message);
  }
}
