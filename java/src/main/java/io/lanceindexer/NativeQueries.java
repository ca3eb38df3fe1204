package io.lanceindexer;

/** The entry points of {@code rust/jni} that search and read, under the rules of {@link Native}. */
final class NativeQueries {
  private NativeQueries() {}

  // search.rs

  static native long search(long table, String search, boolean portable, long streamAddress);

  static native String searchAsJson(long table, String search);

  static native byte[] planSearch(long table, String search);

  static native byte[] gatherStatistics(long table, byte[] plan, int task);

  static native byte[] searchTask(long table, byte[] plan, int task, byte[][] statistics);

  static native long fetchHits(
      long table, byte[] plan, byte[][] hits, boolean portable, long streamAddress);

  /** The vectors lie end to end in {@code values}. */
  static native long joinNeighbours(
      long table,
      byte[] plan,
      double[] values,
      int[] lengths,
      boolean portable,
      long streamAddress);

  static native String readSearchPlan(byte[] bytes);

  // read.rs

  static native byte[] pin(long table);

  static native byte[] readSchema(long table, byte[] version, String columns);

  static native String canPush(long table, byte[] version, String filters);

  static native String planRead(long table, byte[] version, String read);

  static native long readRows(
      long table, byte[] version, String columns, byte[] plan, int task, long streamAddress);

  static native long countRows(long table, byte[] plan, int task);
}
