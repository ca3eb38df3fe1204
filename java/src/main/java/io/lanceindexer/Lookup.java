package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonWriter;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * The rows that hold some keys or pass a filter, found through the table's scalar indexes.
 * Immutable: each setter returns a copy.
 *
 * <p>A key's values are numbers, strings, booleans, {@code byte[]} or {@code UUID}, or {@code
 * LocalDate}, {@code LocalTime}, {@code LocalDateTime}, {@code Instant} or {@code Duration}. None
 * is ever parsed as SQL. A null, or a value that its column cannot hold exactly, finds nothing.
 */
public final class Lookup implements Serializable {
  private static final long serialVersionUID = 1L;

  private final List<KeyColumn> keys;
  private List<String> filters = List.of();
  private @Nullable List<String> select;
  private @Nullable Long limit;
  private boolean allowScan;

  private Lookup(List<KeyColumn> keys) {
    this.keys = keys;
  }

  /**
   * The rows in which a top-level column has one of some values. They start with {@code _key}, the
   * value's place in the list, and ascend by that.
   */
  public static Lookup keys(String column, List<?> values) {
    return new Lookup(List.of(new KeyColumn(column, values)));
  }

  /** As {@link #keys(String, List)}, for keys that each have a value of several columns. */
  public static Lookup keys(List<String> columns, List<? extends List<?>> keys) {
    if (columns.isEmpty()) {
      throw new InvalidInputException("a key needs at least one column");
    }
    List<KeyColumn> parts = new ArrayList<>();
    for (String column : columns) {
      List<@Nullable Object> values = new ArrayList<>();
      for (List<?> key : keys) {
        if (key.size() != columns.size()) {
          throw new InvalidInputException(
              "key " + values.size() + " has " + key.size() + " values, for columns " + columns);
        }
        values.add(key.get(parts.size()));
      }
      parts.add(new KeyColumn(column, values));
    }
    return new Lookup(parts);
  }

  /** The rows that pass a filter in Lance's SQL. */
  public static Lookup matching(String sql) {
    return new Lookup(List.of()).filter(sql);
  }

  /** Adds a filter in Lance's SQL, which the rows must pass too. */
  public Lookup filter(String sql) {
    Lookup copy = copy();
    copy.filters = new ArrayList<>(filters);
    copy.filters.add(Objects.requireNonNull(sql, "sql"));
    return copy;
  }

  /** Sets the columns to return, among which {@code _rowid} may be. The default is all. */
  public Lookup select(List<String> columns) {
    Lookup copy = copy();
    copy.select = List.copyOf(columns);
    return copy;
  }

  /** As {@link #select(List)}. */
  public Lookup select(String... columns) {
    return select(List.of(columns));
  }

  /** Sets the most rows to return. The default is all. */
  public Lookup limit(long rows) {
    if (rows < 1) {
      throw new InvalidInputException("a lookup's limit must be at least 1, not " + rows);
    }
    Lookup copy = copy();
    copy.limit = rows;
    return copy;
  }

  /** Sets whether to read the whole table if no index serves the lookup, in place of refusing. */
  public Lookup allowScan(boolean allowed) {
    Lookup copy = copy();
    copy.allowScan = allowed;
    return copy;
  }

  String toJson() {
    JsonObject fields = new JsonObject();
    fields.put("keys", keys.stream().map(KeyColumn::toJson).collect(Collectors.toList()));
    fields.put("filters", filters);
    fields.put("select", select);
    fields.put("limit", limit);
    fields.put("allow_scan", allowScan);
    return JsonWriter.string(fields);
  }

  @Override
  public String toString() {
    return toJson();
  }

  private Lookup copy() {
    Lookup copy = new Lookup(keys);
    copy.filters = filters;
    copy.select = select;
    copy.limit = limit;
    copy.allowScan = allowScan;
    return copy;
  }
}
