package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.TableSettings;

/**
 * The operators after the planner, in order. A job graph has no cycles, so they take a job through
 * two rounds. The steps with one worker run any further ones on their own threads.
 */
enum Step {
  /** The splits of the first round. */
  SPLIT,
  /** Its tasks. */
  BUILD,
  ADVANCE,
  /** The tasks of the second round. */
  MERGE,
  COMMIT;

  /** How many workers share this step. */
  int workers(TableSettings table) {
    return this == ADVANCE || this == COMMIT ? 1 : table.workers();
  }

  /** How many workers the step before has. */
  int senders(TableSettings table) {
    return this == SPLIT ? 1 : values()[ordinal() - 1].workers(table);
  }

  /** The step after it. */
  Step next() {
    return values()[ordinal() + 1];
  }
}
