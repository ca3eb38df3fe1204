package io.lanceindexer.internal.query;

import com.grack.nanojson.JsonObject;
import java.io.Serializable;
import java.util.List;
import java.util.stream.Collectors;

/** A read of one version of a table, cut into tasks. It holds no credentials. */
public final class ReadPlan implements Serializable {
  private static final long serialVersionUID = 1L;

  private final byte[] version;
  private final List<String> columns;
  private final byte[] bytes;
  private final int taskCount;
  private final List<String> indexes;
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
    rows = outline.getLong("rows");
    fragments = outline.getInt("fragments");
    tableFragments = outline.getInt("table_fragments");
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

  /** The names of the indexes that serve the filters. */
  public List<String> indexes() {
    return indexes;
  }

  /** The live rows of the tasks' fragments, before the filters. */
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
