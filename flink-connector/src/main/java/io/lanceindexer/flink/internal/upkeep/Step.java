package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.TableSettings;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The operators after the planner, in order. A job graph has no cycles, so they take a job through
 * two rounds. The steps with one worker run any further ones on their own threads.
 */
enum Step {
  /** The splits of the first round. */
  SPLIT(null),
  /** Its tasks. */
  BUILD(SPLIT),
  ADVANCE(BUILD),
  /** The tasks of the second round. */
  MERGE(ADVANCE),
  COMMIT(MERGE);

  private final @Nullable Step previous;

  Step(@Nullable Step previous) {
    this.previous = previous;
  }

  /** How many workers share this step. */
  int workers(TableSettings table) {
    return this == ADVANCE || this == COMMIT ? 1 : table.workers();
  }

  /** How many workers the step before has. */
  int senders(TableSettings table) {
    return previous == null ? 1 : previous.workers(table);
  }

  /** The step after it. */
  Step next() {
    return Stream.of(values()).filter(step -> step.previous == this).findFirst().orElseThrow();
  }
}
