package io.lanceindexer.internal.query;

import com.grack.nanojson.JsonObject;
import io.lanceindexer.internal.jni.Json;
import java.io.Serializable;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;

/** A read of one version of a table, cut into tasks. It holds no credentials. */
public final class ReadPlan implements Serializable {
  private static final long serialVersionUID = 1L;

  private final byte[] version;
  private final List<String> columns;
  private final byte[] bytes;
  private final int taskCount;
  private final List<String> indexes;
  private final Map<String, List<String>> keyIndexes = new TreeMap<>();
  private final long rows;
  private final int fragments;
  private final int tableFragments;

  ReadPlan(byte[] version, List<String> columns, byte[] bytes, JsonObject outline) {
    this.version = version;
    this.columns = List.copyOf(columns);
    this.bytes = bytes;
    taskCount = outline.getInt("task_count");
    indexes =
        outline.getArray("indexes").stream()
            .map(Object::toString)
            .collect(Collectors.toUnmodifiableList());
    JsonObject keys = outline.getObject("key_indexes", new JsonObject());
    keys.keySet().forEach(index -> keyIndexes.put(index, Json.strings(keys, index)));
    rows = outline.getLong("rows");
    fragments = outline.getInt("fragments");
    tableFragments = outline.getInt("table_fragments");
  }

  /** A plan from its stored parts, which serves only to run its tasks. */
  public static ReadPlan restored(byte[] version, List<String> columns, byte[] bytes) {
    return new ReadPlan(version, columns, bytes, Json.parse("{\"indexes\": []}"));
  }

  /** What {@link Queries#pin} gave. */
  public byte[] version() {
    return version;
  }

  /** The top-level columns that are read. */
  public List<String> columns() {
    return columns;
  }

  /** The plan as the native library reads it. */
  public byte[] bytes() {
    return bytes;
  }

  /** How many tasks there are, numbered from 0. There are none if no row can match. */
  public int taskCount() {
    return taskCount;
  }

  /** The names of the indexes that rule out some row. */
  public List<String> indexes() {
    return indexes;
  }

  /**
   * The indexes that would serve an {@code IN} list on a column that is read, or on a member of
   * one. Each has that column's names.
   */
  public Map<String, List<String>> keyIndexes() {
    return Collections.unmodifiableMap(keyIndexes);
  }

  /** At most how many rows pass the filters. */
  public long rows() {
    return rows;
  }

  /** How many fragments the tasks read. */
  public int fragments() {
    return fragments;
  }

  /** How many fragments the table has. */
  public int tableFragments() {
    return tableFragments;
  }
}
