package io.lanceindexer;

/** An index of that name exists, and the request does not replace it. */
public final class AlreadyExistsException extends LanceIndexerException {
  private static final long serialVersionUID = 1L;

  /** An exception whose message names the cause. */
  public AlreadyExistsException(String message) {
    super(message);
  }
}
