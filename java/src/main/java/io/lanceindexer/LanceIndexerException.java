package io.lanceindexer;

/** The parent of every failure that this library reports. */
public class LanceIndexerException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  /** An exception whose message names the cause. */
  public LanceIndexerException(String message) {
    super(message);
  }

  /** An exception for a failure of something else, such as an engine. */
  public LanceIndexerException(String message, Throwable cause) {
    super(message, cause);
  }
}
