package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.TableSettings;

/** The steps of a round that follow its plan, in order. */
enum Step {
  SPLIT,
  BUILD,
  MERGE,
  COMMIT;

  /** How many workers share this step. */
  int workers(TableSettings table) {
    return this == COMMIT ? 1 : table.workers();
  }

  /** How many workers the step before has. */
  int senders(TableSettings table) {
    return this == SPLIT ? 1 : table.workers();
  }

  /** How many workers the next step has. */
  int receivers(TableSettings table) {
    return this == MERGE ? 1 : table.workers();
  }
}
