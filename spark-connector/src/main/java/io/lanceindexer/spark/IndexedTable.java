package io.lanceindexer.spark;

import io.lanceindexer.AlreadyExistsException;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.IndexInfo;
import io.lanceindexer.InternalException;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.NotFoundException;
import io.lanceindexer.spark.internal.arrow.SparkSchemas;
import io.lanceindexer.spark.internal.read.PinnedTable;
import io.lanceindexer.spark.internal.read.ReadableTable;
import io.lanceindexer.spark.internal.table.ColumnPaths;
import io.lanceindexer.spark.internal.table.SessionTable;
import io.lanceindexer.spark.internal.table.TimeTravel;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Properties;
import java.util.Set;
import java.util.TreeMap;
import org.apache.spark.sql.catalyst.analysis.IndexAlreadyExistsException;
import org.apache.spark.sql.catalyst.analysis.NoSuchIndexException;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.catalog.index.SupportsIndex;
import org.apache.spark.sql.connector.catalog.index.TableIndex;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;
import org.jspecify.annotations.Nullable;
import scala.Option;

/** A Lance table as Spark reads it, and as the target of {@code CREATE} and {@code DROP INDEX}. */
final class IndexedTable implements SupportsIndex, ReadableTable {
  private final String name;
  private final SessionTable table;
  private final IndexActions actions;
  private final @Nullable PinnedTable rows;
  private final StructType schema;
  private @Nullable Map<String, String> properties;

  IndexedTable(String name, SessionTable table) {
    this.name = name;
    this.table = table;
    this.actions = new IndexActions(table);
    this.rows = pinIfReadable(table);
    this.schema =
        rows == null
            ? SparkSchemas.of(actions.onDriver(DistributedIndexBuilder::schema))
            : rows.schema();
  }

  /** A table that cannot be read may still be indexed. */
  private static @Nullable PinnedTable pinIfReadable(SessionTable table) {
    try {
      return new PinnedTable(table.locate());
    } catch (InvalidInputException | InternalException e) {
      return null;
    }
  }

  @Override
  public String name() {
    return name;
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

  /** What {@code DESCRIBE EXTENDED} and {@code SHOW TBLPROPERTIES} show. */
  @Override
  public synchronized Map<String, String> properties() {
    if (properties == null) {
      properties = TableProperties.of(table);
    }
    return properties;
  }

  @Override
  public PinnedTable pin(CaseInsensitiveStringMap given) {
    Map<String, String> options = new TreeMap<>(given);
    // Spark passes what it keeps for itself under names such as __required_write_privileges__.
    options.keySet().removeIf(option -> option.matches("__\\w+__"));
    if (table.settings().at().isPresent()) {
      // Spark 4 has loaded the table by these.
      options.keySet().removeAll(List.of("versionasof", "timestampasof"));
    }
    if (options.isEmpty() && rows != null) {
      return rows;
    }
    SessionTable chosen = TimeTravel.take(table, options);
    if (!options.isEmpty()) {
      throw new InvalidInputException(
          String.format(
              "unknown read options %s for %s; there are version, tag, timestamp and branch. A read"
                  + " takes its filter from WHERE, and its settings from the catalog",
              options.keySet(), name));
    }
    // This also raises whatever made the first pinning fail.
    PinnedTable other = new PinnedTable(chosen.locate());
    requireColumnsIn(other);
    return other;
  }

  /** Spark resolves a query's columns before it shows us the options. */
  private void requireColumnsIn(PinnedTable other) {
    Set<StructField> present = Set.of(other.schema().fields());
    for (StructField column : schema.fields()) {
      if (!present.contains(column)) {
        throw new InvalidInputException(
            String.format(
                "the read options choose a version of %s that lacks column %s, or has it in another"
                    + " type; choose it with VERSION AS OF, TIMESTAMP AS OF or .branch_NAME after"
                    + " the table's name",
                name, column.name()));
      }
    }
  }

  /** Spark uses a cached query wherever it meets an equal table. */
  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof IndexedTable
        && name.equals(((IndexedTable) other).name)
        && Objects.equals(rows, ((IndexedTable) other).rows);
  }

  @Override
  public int hashCode() {
    return name.hashCode();
  }

  @Override
  public void createIndex(
      String index,
      NamedReference[] columns,
      Map<NamedReference, Map<String, String>> columnOptions,
      Map<String, String> options)
      throws IndexAlreadyExistsException {
    List<Map.Entry<String, String>> all = new ArrayList<>(options.entrySet());
    columnOptions.values().forEach(more -> all.addAll(more.entrySet()));
    try {
      actions.execute(config(index, List.of(columns), all));
    } catch (AlreadyExistsException e) {
      throw new IndexAlreadyExistsException(index, name, Option.apply(e));
    }
  }

  /** The request of a {@code CREATE INDEX}, whose type is among its options. */
  IndexConfig config(
      String index, List<NamedReference> columns, List<Map.Entry<String, String>> options) {
    if (columns.size() != 1) {
      throw IndexDefinition.refusal(index, "a Lance index has one column, not " + columns.size());
    }
    return IndexDefinition.of(index, ColumnPaths.toLance(columns.get(0), schema), options);
  }

  IndexActions actions() {
    return actions;
  }

  @Override
  public void dropIndex(String index) throws NoSuchIndexException {
    try {
      actions.drop(index);
    } catch (NotFoundException e) {
      throw new NoSuchIndexException(index, name, Option.apply(e));
    }
  }

  @Override
  public boolean indexExists(String index) {
    return actions.list().stream().anyMatch(info -> info.name().equals(index));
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
