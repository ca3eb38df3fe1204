package io.lanceindexer.spark;

import io.lanceindexer.AlreadyExistsException;
import io.lanceindexer.IndexInfo;
import io.lanceindexer.InternalException;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.NotFoundException;
import io.lanceindexer.spark.internal.read.PinnedTable;
import io.lanceindexer.spark.internal.read.RowScanBuilder;
import io.lanceindexer.spark.internal.table.ColumnPaths;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Properties;
import java.util.Set;
import java.util.UUID;
import org.apache.spark.sql.catalyst.analysis.IndexAlreadyExistsException;
import org.apache.spark.sql.catalyst.analysis.NoSuchIndexException;
import org.apache.spark.sql.connector.catalog.SupportsRead;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.catalog.index.SupportsIndex;
import org.apache.spark.sql.connector.catalog.index.TableIndex;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;
import org.jspecify.annotations.Nullable;
import scala.Option;

/** A Lance table as Spark reads it, and as the target of {@code CREATE} and {@code DROP INDEX}. */
final class IndexedTable implements SupportsIndex, SupportsRead {
  private final String location;
  private final IndexActions actions;
  private final @Nullable PinnedTable rows;
  private final StructType schema;

  IndexedTable(String location, IndexActions actions) {
    this.location = location;
    this.actions = actions;
    this.rows = pinIfReadable(actions);
    this.schema = rows == null ? actions.schema() : rows.schema();
  }

  /** A table that cannot be read may still be indexed. */
  private static @Nullable PinnedTable pinIfReadable(IndexActions actions) {
    try {
      return actions.pin();
    } catch (InvalidInputException | InternalException e) {
      return null;
    }
  }

  @Override
  public String name() {
    return location;
  }

  @Override
  @SuppressWarnings("deprecation")
  public StructType schema() {
    return schema;
  }

  @Override
  public Set<TableCapability> capabilities() {
    return Set.of(TableCapability.BATCH_READ);
  }

  @Override
  public ScanBuilder newScanBuilder(CaseInsensitiveStringMap options) {
    // Spark passes what it keeps for itself under names such as __required_write_privileges__.
    List<String> unknown = new ArrayList<>(options.asCaseSensitiveMap().keySet());
    unknown.removeIf(option -> option.matches("__\\w+__"));
    if (!unknown.isEmpty()) {
      unknown.sort(null);
      throw new InvalidInputException(
          "unknown read options "
              + unknown
              + " for "
              + location
              + "; there are none. A read takes the latest version, its filter from WHERE, and its"
              + " settings from the catalog");
    }
    // Pinning again raises whatever made it fail.
    return new RowScanBuilder(rows == null ? actions.pin() : rows);
  }

  /** Spark uses a cached query wherever it meets an equal table. */
  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof IndexedTable
        && location.equals(((IndexedTable) other).location)
        && Objects.equals(rows, ((IndexedTable) other).rows);
  }

  @Override
  public int hashCode() {
    return location.hashCode();
  }

  @Override
  public void createIndex(
      String name,
      NamedReference[] columns,
      Map<NamedReference, Map<String, String>> columnOptions,
      Map<String, String> properties)
      throws IndexAlreadyExistsException {
    if (columns.length != 1) {
      throw refusal(name, "a Lance index has one column, not " + columns.length);
    }
    String type = properties.get(PROP_TYPE);
    if (type == null) {
      throw refusal(name, "name its type, as in CREATE INDEX name ON table USING type (column)");
    }
    List<Map.Entry<String, String>> options = new ArrayList<>(properties.entrySet());
    options.removeIf(option -> option.getKey().equals(PROP_TYPE));
    columnOptions.values().forEach(more -> options.addAll(more.entrySet()));

    CreateAction create = actions.create(name, ColumnPaths.toLance(columns[0], schema), type);
    for (Map.Entry<String, String> option : options) {
      try {
        create = with(create, option.getKey(), option.getValue());
      } catch (IllegalArgumentException e) {
        throw refusal(name, "option " + option.getKey() + " cannot be '" + option.getValue() + "'");
      }
    }
    try {
      create.execute();
    } catch (AlreadyExistsException e) {
      throw new IndexAlreadyExistsException(name, location, Option.apply(e));
    }
  }

  /** SQL has no clause for the three settings that are not options, so they come as options. */
  private static CreateAction with(CreateAction create, String option, String value) {
    switch (option.toLowerCase(Locale.ROOT)) {
      case "replace":
        return create.replace(flag(value));
      case "train":
        return create.train(flag(value));
      case "index_uuid":
        return create.indexUuid(UUID.fromString(value));
      default:
        return create.option(option, value);
    }
  }

  private static boolean flag(String value) {
    if (!value.equalsIgnoreCase("true") && !value.equalsIgnoreCase("false")) {
      throw new IllegalArgumentException(value);
    }
    return Boolean.parseBoolean(value);
  }

  private InvalidInputException refusal(String index, String reason) {
    return new InvalidInputException("index " + index + " on " + location + ": " + reason);
  }

  @Override
  public void dropIndex(String name) throws NoSuchIndexException {
    try {
      actions.drop(name);
    } catch (NotFoundException e) {
      throw new NoSuchIndexException(name, location, Option.apply(e));
    }
  }

  @Override
  public boolean indexExists(String name) {
    return actions.list().stream().anyMatch(index -> index.name().equals(name));
  }

  @Override
  public TableIndex[] listIndexes() {
    return actions.list().stream().map(IndexedTable::described).toArray(TableIndex[]::new);
  }

  private static TableIndex described(IndexInfo index) {
    Properties properties = new Properties();
    properties.putAll(index.options());
    properties.setProperty("state", index.state().name().toLowerCase(Locale.ROOT));
    index.cause().ifPresent(cause -> properties.setProperty("cause", cause));
    NamedReference[] columns = {ColumnPaths.toSpark(index.column())};
    return new TableIndex(index.name(), index.indexType(), columns, Map.of(), properties);
  }
}
