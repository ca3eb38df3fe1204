package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.IndexConfig;
import io.lanceindexer.IndexInfo;
import java.io.Serializable;
import java.util.List;
import java.util.Optional;
import java.util.stream.Collectors;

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

  /** What each of the indexes is created from. */
  public static List<IndexConfig> configs(List<KeptIndex> indexes) {
    return indexes.stream().map(index -> index.config).collect(Collectors.toList());
  }

  Optional<IndexInfo> findIn(List<IndexInfo> indexes) {
    return indexes.stream().filter(index -> index.name().equals(name())).findFirst();
  }
}
