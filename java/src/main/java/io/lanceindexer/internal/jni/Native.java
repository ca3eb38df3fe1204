package io.lanceindexer.internal.jni;

import org.jspecify.annotations.Nullable;

/**
 * The entry points of {@code rust/jni}, which describes them. Requests and reports cross as JSON. A
 * caller that holds no handle loads the library first: a static initializer would forget why
 * loading failed.
 */
public final class Native {
  private Native() {}

  // table.rs and calls.rs

  public static native long open(
      String source,
      String storageOptions,
      int workers,
      long taskMemory,
      long indexCache,
      String spillFolder);

  static native long pin(long table);

  public static native void updateStorageOptions(long table, String storageOptions);

  static native byte[] call(long table, String call, byte[][] documents);

  // namespace.rs

  public static native long openNamespace(String namespace);

  public static native String callNamespace(long namespace, String call);

  // jobs.rs

  public static native byte[][] startJob(String job, String request);

  public static native byte[] runTask(
      long table, byte[] round, int number, byte[] input, long exchange);

  public static native byte[][] advanceJob(long table, byte[] round, byte[][] results);

  public static native byte @Nullable [][] recoverJob(
      byte[] round, String exception, String message);

  public static native byte[] finishJob(long table, byte[] round);

  public static native long finishQuery(long table, byte[] round, long streamAddress);

  // blocks.rs

  public static native long split(long table, byte[] round, int split);

  public static native @Nullable NativeBlock nextBlock(long blocks);

  public static native long newExchange(long memoryBudget, String spillFolder);

  public static native void putBlock(long exchange, byte[] block);

  public static native void splitInto(long table, byte[] round, int split, long exchange);

  // streams.rs, search.rs, lookup.rs, read.rs and export.rs

  public static native long scanKeys(long table, byte[] plan, int split, long streamAddress);

  public static native byte[] buildFromStream(
      long table, byte[] plan, int partition, long streamAddress);

  public static native long search(long table, String search, long streamAddress);

  /** The vectors lie end to end in {@code values}, and count only if there are no texts. */
  static native long joinNeighbours(
      long table,
      byte[] plan,
      double[] values,
      int[] lengths,
      byte @Nullable [][] texts,
      long @Nullable [] ownRows,
      boolean portable,
      long streamAddress);

  public static native long readRows(
      long table, byte[] version, String columns, byte[] plan, int task, long streamAddress);

  static native long lookup(long table, String request, byte[][] documents, long streamAddress);

  static native void awaitBatch(long export);

  // values.rs

  public static native String describe(String document, byte[] bytes);

  public static native byte[] writeSavedBuild(byte[] plan, byte[][] segments);
}
