package io.lanceindexer;

/** Someone else changed the table or the index in a way that rules out this commit. */
public class ConflictException extends LanceIndexerException {
  private static final long serialVersionUID = 1L;

  /** An exception whose message names the cause. */
  public ConflictException(String message) {
    super(message);
  }
}
