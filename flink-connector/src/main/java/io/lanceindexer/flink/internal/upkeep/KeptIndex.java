package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.IndexConfig;
import io.lanceindexer.IndexInfo;
import java.io.Serializable;
import java.util.List;
import java.util.Optional;

/** An index that a sink creates if it is missing, and keeps current. */
public final class KeptIndex implements Serializable {
  private static final long serialVersionUID = 1L;

  final IndexConfig config;

  /** The rows that the table must have before the index is created, while the input lasts. */
  final long minRows;

  /** An index that is created from {@code config}. */
  public KeptIndex(IndexConfig config, long minRows) {
    this.config = config;
    this.minRows = minRows;
  }

  /** The index's name. */
  public String name() {
    return config.name();
  }

  Optional<IndexInfo> findIn(List<IndexInfo> indexes) {
    return indexes.stream().filter(index -> index.name().equals(name())).findFirst();
  }
}
