package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import io.lanceindexer.internal.NativeLibrary;

/** A {@link Search}, pinned to one version of its table and cut into tasks. */
public final class SearchPlan extends Encoded {
  private static final long serialVersionUID = 1L;

  private final int taskCount;
  private final boolean needsStatistics;

  SearchPlan(byte[] bytes) {
    super(bytes);
    JsonObject outline = Json.parse(NativeQueries.readSearchPlan(bytes));
    taskCount = outline.getInt("task_count");
    needsStatistics = outline.getBoolean("needs_statistics");
  }

  /** Reads what {@link #toBytes} gave, and refuses it if it is damaged or of a newer version. */
  public static SearchPlan fromBytes(byte[] bytes) {
    NativeLibrary.load();
    return new SearchPlan(bytes.clone());
  }

  /** How many tasks there are, numbered from 0. */
  public int taskCount() {
    return taskCount;
  }

  /** Whether every task must gather {@link Statistics} before any searches. */
  public boolean needsStatistics() {
    return needsStatistics;
  }
}
