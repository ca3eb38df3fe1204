package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.internal.engine.Round;
import java.io.Serializable;
import org.jspecify.annotations.Nullable;

/** How a job has gone so far. It says that its sender has nothing more for the job. */
final class Outcome implements Serializable {
  private static final long serialVersionUID = 1L;

  static final Outcome SUCCESS = new Outcome(null, null);

  final @Nullable String failure;

  /** The first round of a new start, if that can mend the failure. */
  final @Nullable Round restart;

  private Outcome(@Nullable String failure, @Nullable Round restart) {
    this.failure = failure;
    this.restart = restart;
  }

  /** A failure that starting again at once cannot mend. */
  static Outcome of(RuntimeException failure) {
    return new Outcome(failure.toString(), null);
  }

  static Outcome of(RuntimeException failure, Round round) {
    return new Outcome(failure.toString(), round.recover(failure).orElse(null));
  }

  boolean failed() {
    return failure != null;
  }
}
