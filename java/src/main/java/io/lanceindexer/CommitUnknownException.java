package io.lanceindexer;

/** The commit may or may not have happened. Committing the same results again finds out. */
public final class CommitUnknownException extends LanceIndexerException {
  private static final long serialVersionUID = 1L;

  /** An exception whose message names the cause. */
  public CommitUnknownException(String message) {
    super(message);
  }
}
