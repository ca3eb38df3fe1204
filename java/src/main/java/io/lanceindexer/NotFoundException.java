package io.lanceindexer;

/** The table or the index does not exist. */
public final class NotFoundException extends LanceIndexerException {
  private static final long serialVersionUID = 1L;

  /** An exception whose message names the cause. */
  public NotFoundException(String message) {
    super(message);
  }
}
