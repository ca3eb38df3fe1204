package io.lanceindexer.spark;

import io.lanceindexer.Committed;
import io.lanceindexer.IndexConfig;
import java.util.Map;
import java.util.UUID;

/** The build of a new index. Immutable: each setter returns a copy. */
public final class CreateAction {
  private final IndexActions table;
  private final IndexConfig config;

  CreateAction(IndexActions table, IndexConfig config) {
    this.table = table;
    this.config = config;
  }

  /** Adds an option of the index type or of the build. Names take any letter case. */
  public CreateAction option(String name, Object value) {
    return options(Map.of(name, value));
  }

  /** Adds several options. */
  public CreateAction options(Map<String, ?> options) {
    return new CreateAction(table, config.options(options));
  }

  /** Whether to replace an index of the same name. It answers until the new one is committed. */
  public CreateAction replace(boolean replace) {
    return new CreateAction(table, config.replace(replace));
  }

  /** With {@code false}, commits an empty index that a refresh fills later. */
  public CreateAction train(boolean train) {
    return new CreateAction(table, config.train(train));
  }

  /** Sets the UUID of the index's one segment. */
  public CreateAction indexUuid(UUID uuid) {
    return new CreateAction(table, config.indexUuid(uuid));
  }

  /** Builds on the cluster and commits. It reuses what an earlier run finished. */
  public Committed execute() {
    return table.execute(config);
  }
}
