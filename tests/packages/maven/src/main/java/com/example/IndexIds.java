package com.example;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;

/** Indexes a table's ids, with no Arrow on the class path. */
public final class IndexIds {
  private IndexIds() {}

  /** Takes the table's location. */
  public static void main(String[] arguments) {
    try (DistributedIndexBuilder table = DistributedIndexBuilder.open(arguments[0])) {
      table.execute(IndexConfig.of("by_id", "id", "btree"));
    }
  }
}
