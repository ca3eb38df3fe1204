package io.lanceindexer;

/** A fault in this library or in Lance, such as a panic. */
public final class InternalException extends LanceIndexerException {
  private static final long serialVersionUID = 1L;

  /** An exception whose message names the cause. */
  public InternalException(String message) {
    super(message);
  }
}
