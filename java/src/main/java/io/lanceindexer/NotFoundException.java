package io.lanceindexer;

/** The namespace, table, branch, version or index does not exist. */
public final class NotFoundException extends LanceIndexerException {
  private static final long serialVersionUID = 1L;

  /** An exception whose message names the cause. */
  public NotFoundException(String message) {
    super(message);
  }
}
