package io.lanceindexer.spark;

import io.lanceindexer.Committed;
import io.lanceindexer.Upkeep;
import java.util.Map;

/** A refresh or an optimization of an index. Immutable: each setter returns a copy. */
public final class UpkeepAction {
  private final IndexActions table;
  private final Upkeep upkeep;

  UpkeepAction(IndexActions table, Upkeep upkeep) {
    this.table = table;
    this.upkeep = upkeep;
  }

  /** Adds an option of the build. Names take any letter case. */
  public UpkeepAction option(String name, Object value) {
    return options(Map.of(name, value));
  }

  /** Adds several options. */
  public UpkeepAction options(Map<String, ?> options) {
    return new UpkeepAction(table, upkeep.options(options));
  }

  /** Builds on the cluster and commits. With nothing to do, it leaves the table as it is. */
  public Committed execute() {
    return table.execute(upkeep);
  }
}
