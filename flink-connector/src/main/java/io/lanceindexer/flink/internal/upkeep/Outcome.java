package io.lanceindexer.flink.internal.upkeep;

import java.io.Serializable;
import org.jspecify.annotations.Nullable;

/** How a round has gone so far. It says that its sender has nothing more for the round. */
final class Outcome implements Serializable {
  private static final long serialVersionUID = 1L;

  static final Outcome SUCCESS = new Outcome(null);

  private final @Nullable RuntimeException failure;

  Outcome(@Nullable RuntimeException failure) {
    this.failure = failure;
  }

  boolean failed() {
    return failure != null;
  }

  void requireSuccess() {
    if (failure != null) {
      throw failure;
    }
  }
}
