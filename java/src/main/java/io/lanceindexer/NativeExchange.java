package io.lanceindexer;

import io.lanceindexer.internal.Exchange;
import io.lanceindexer.internal.NativeHandle;

/** The native library's store of blocks, for the tasks of one builder. */
final class NativeExchange implements Exchange {
  private final NativeHandle table;
  private final NativeHandle blocks;

  NativeExchange(NativeHandle table, long memoryBudget, String spillFolder) {
    this.table = table;
    this.blocks = new NativeHandle(() -> Native.newExchange(memoryBudget, spillFolder));
  }

  @Override
  public void put(Block block) {
    Native.putBlock(blocks.id(), block.bytes());
  }

  @Override
  public void putSplit(Plan plan, int split, int[] partitions) {
    Native.splitInto(table.id(), plan.bytes, split, blocks.id(), partitions);
  }

  @Override
  public PartitionResult build(Plan plan, int partition) {
    return new PartitionResult(
        Native.buildFromExchange(table.id(), plan.bytes, partition, blocks.id()), partition);
  }

  @Override
  public void close() {
    blocks.close();
  }
}
