package io.lanceindexer;

/** Reading or writing failed. */
public final class StorageException extends LanceIndexerException {
  private static final long serialVersionUID = 1L;

  /** An exception whose message names the cause. */
  public StorageException(String message) {
    super(message);
  }
}
