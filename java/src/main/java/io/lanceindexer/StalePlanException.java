package io.lanceindexer;

/** The table changed under a segment. Planning again keeps the work that still holds. */
public final class StalePlanException extends ConflictException {
  private static final long serialVersionUID = 1L;

  /** An exception whose message names the cause. */
  public StalePlanException(String message) {
    super(message);
  }
}
