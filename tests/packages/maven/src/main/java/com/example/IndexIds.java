package com.example;

import io.lanceindexer.Block;
import io.lanceindexer.BlockIterator;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.PartitionResult;
import io.lanceindexer.Plan;
import java.util.ArrayList;
import java.util.List;

/** Indexes a table's ids, with no dependency but the library's. */
public final class IndexIds {
  private IndexIds() {}

  /** Takes the table's location. */
  public static void main(String[] arguments) {
    try (DistributedIndexBuilder table = DistributedIndexBuilder.open(arguments[0])) {
      Plan plan = table.plan(IndexConfig.of("by_id", "id", "btree").option("build_partitions", 1));
      List<Block> blocks = new ArrayList<>();
      for (int split : plan.splitsOf(0)) {
        try (BlockIterator cut = table.split(plan, split)) {
          cut.forEachRemaining(blocks::add);
        }
      }
      PartitionResult built = table.buildDistributedIndex(plan, 0, blocks.iterator());
      table.commitIndex(plan, List.of(table.mergeMetadata(plan, 0, List.of(built))));
      // Frameworks list a class's methods, which loads every type in their signatures.
      System.out.println(DistributedIndexBuilder.class.getMethods().length + " methods");
    }
  }
}
