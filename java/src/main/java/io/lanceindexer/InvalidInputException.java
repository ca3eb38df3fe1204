package io.lanceindexer;

/** An argument, an option or the data handed in is wrong. Nothing was committed. */
public class InvalidInputException extends LanceIndexerException {
  private static final long serialVersionUID = 1L;

  /** An exception whose message names the cause. */
  public InvalidInputException(String message) {
    super(message);
  }
}
