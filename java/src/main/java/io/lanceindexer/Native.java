package io.lanceindexer;

import org.jspecify.annotations.Nullable;

/**
 * The entry points of {@code rust/jni}. Requests and reports cross as JSON. A caller that holds no
 * handle loads the library first: a static initializer would forget why loading failed.
 */
final class Native {
  private Native() {}

  // builder.rs

  static native long open(
      String uri,
      String storageOptions,
      int workers,
      long taskMemory,
      long indexCache,
      String spillFolder);

  static native void updateStorageOptions(long table, String storageOptions);

  static native byte[] plan(long table, String request);

  static native byte[] draft(long table, String request, boolean engineSorts);

  static native int readDraft(byte[] draft);

  static native byte[] runDraftTask(long table, byte[] draft, int task);

  static native byte[] advanceDraft(long table, byte[] draft, byte[][] results);

  static native byte[] planOfDraft(byte[] draft);

  static native String remaining(long table, byte[] plan);

  static native byte[] buildFromFragments(long table, byte[] plan, int partition);

  static native byte[] merge(long table, byte[] plan, int segment, byte[][] partitions);

  static native String commit(long table, byte[] plan, byte[][] segments);

  static native String list(long table);

  static native void dropIndex(long table, String name);

  static native String clean(long table, long olderThanMillis, boolean dryRun);

  static native byte[] planVerify(long table, String name);

  static native byte[] runCheck(long table, byte[] plan, int check);

  static native String concludeVerify(long table, byte[] plan, byte[][] checks);

  // blocks.rs

  static native long split(long table, byte[] plan, int split);

  static native @Nullable Block nextBlock(long blocks);

  static native long newExchange(long memoryBudget, String spillFolder);

  static native void putBlock(long exchange, byte[] block);

  static native void splitInto(long table, byte[] plan, int split, long exchange, int[] partitions);

  static native byte[] buildFromExchange(long table, byte[] plan, int partition, long exchange);

  // streams.rs

  static native byte[] schema(long table);

  static native byte[] keySchema(long table, byte[] plan);

  static native long scanKeys(long table, byte[] plan, int split, long streamAddress);

  static native byte[] buildFromStream(long table, byte[] plan, int partition, long streamAddress);

  // export.rs

  static native void awaitBatch(long export);

  // values.rs

  static native String readPlan(byte[] bytes);

  static native int readPartitionResult(byte[] bytes);

  static native int readSegmentResult(byte[] bytes);

  static native int readVerifyPlan(byte[] bytes);

  /** Gives the plan, then each segment. */
  static native byte[][] readSavedBuild(byte[] bytes);

  static native byte[] writeSavedBuild(byte[] plan, byte[][] segments);
}
