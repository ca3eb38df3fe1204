package io.lanceindexer.spark;

import io.lanceindexer.Namespace;
import io.lanceindexer.NotFoundException;
import io.lanceindexer.TableVersion;
import io.lanceindexer.spark.internal.sql.Procedure;
import io.lanceindexer.spark.internal.table.CatalogOptions;
import io.lanceindexer.spark.internal.table.SessionTable;
import io.lanceindexer.spark.internal.table.TableName;
import io.lanceindexer.spark.internal.table.TimeTravel;
import java.util.List;
import java.util.Map;
import java.util.function.BiFunction;
import java.util.stream.Stream;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.analysis.NoSuchNamespaceException;
import org.apache.spark.sql.catalyst.analysis.NoSuchTableException;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.NamespaceChange;
import org.apache.spark.sql.connector.catalog.SupportsNamespaces;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableCatalog;
import org.apache.spark.sql.connector.catalog.TableChange;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/**
 * What the catalogs of both Spark lines share. They find tables by location, and by name if they
 * have a namespace, which they list and never change.
 */
abstract class IndexCatalog implements TableCatalog, SupportsNamespaces {
  private String name = "";

  @Override
  public void initialize(String name, CaseInsensitiveStringMap options) {
    LanceIndexerExtensions.requireLine();
    this.name = name;
  }

  @Override
  public String name() {
    return name;
  }

  private CatalogOptions options() {
    return new CatalogOptions(SparkSession.active(), name);
  }

  private SessionTable find(Identifier table) {
    return SessionTable.named(SparkSession.active(), TableName.of(name, table));
  }

  /** A location is shown bare, and a name with its catalog. */
  private IndexedTable load(Identifier identifier, SessionTable table) {
    boolean isBare = table.settings().name().isEmpty() && identifier.namespace().length == 0;
    return new IndexedTable(isBare ? identifier.name() : name + "." + identifier, table);
  }

  @Override
  public Table loadTable(Identifier identifier) throws NoSuchTableException {
    SessionTable table = null;
    try {
      table = find(identifier);
      return load(identifier, table);
    } catch (NotFoundException e) {
      // Spark's error would hide that it is the branch that is missing.
      if (table != null && table.settings().branch().isPresent()) {
        throw e;
      }
      throw new NoSuchTableException(identifier);
    }
  }

  @Override
  public Table loadTable(Identifier table, String version) {
    return load(table, find(table).with(latest -> latest.at(TableVersion.parse(version))));
  }

  @Override
  public Table loadTable(Identifier table, long micros) {
    TableVersion version = TableVersion.time(TimeTravel.instant(micros));
    return load(table, find(table).with(latest -> latest.at(version)));
  }

  @Override
  public Identifier[] listTables(String[] parent) throws NoSuchNamespaceException {
    return list(parent, Namespace::listTables).stream()
        .map(table -> Identifier.of(parent, table))
        .toArray(Identifier[]::new);
  }

  @Override
  public String[][] listNamespaces() throws NoSuchNamespaceException {
    return listNamespaces(new String[0]);
  }

  @Override
  public String[][] listNamespaces(String[] parent) throws NoSuchNamespaceException {
    if (options().isSingleLevel()) {
      return parent.length == 0 ? new String[][] {{"default"}} : new String[0][];
    }
    return list(parent, Namespace::listNamespaces).stream()
        .map(child -> Stream.concat(Stream.of(parent), Stream.of(child)).toArray(String[]::new))
        .toArray(String[][]::new);
  }

  /** Any location may hold a table, so without a namespace there is nothing to list. */
  private List<String> list(
      String[] parent, BiFunction<Namespace, List<String>, List<String>> children)
      throws NoSuchNamespaceException {
    CatalogOptions options = options();
    try {
      return options
          .namespace()
          .map(namespace -> children.apply(namespace, options.idOf(List.of(parent))))
          .orElse(List.of());
    } catch (NotFoundException e) {
      throw new NoSuchNamespaceException(parent);
    }
  }

  @Override
  public Map<String, String> loadNamespaceMetadata(String[] parts) throws NoSuchNamespaceException {
    CatalogOptions options = options();
    List<String> id = options.idOf(List.of(parts));
    // USE lake.system lets CALL name a procedure alone.
    boolean isBuiltIn = id.isEmpty() || List.of(parts).equals(List.of(Procedure.NAMESPACE));
    if (!isBuiltIn && options.namespace().filter(known -> known.namespaceExists(id)).isEmpty()) {
      throw new NoSuchNamespaceException(parts);
    }
    return Map.of();
  }

  @Override
  public void createNamespace(String[] namespace, Map<String, String> metadata) {
    throw onlyIndexes("create a namespace");
  }

  @Override
  public void alterNamespace(String[] namespace, NamespaceChange... changes) {
    throw onlyIndexes("alter a namespace");
  }

  @Override
  public boolean dropNamespace(String[] namespace, boolean cascade) {
    throw onlyIndexes("drop a namespace");
  }

  @Override
  @SuppressWarnings("deprecation")
  public Table createTable(
      Identifier table, StructType schema, Transform[] partitions, Map<String, String> properties) {
    throw onlyIndexes("create a table");
  }

  @Override
  public Table alterTable(Identifier table, TableChange... changes) {
    throw onlyIndexes("alter a table");
  }

  @Override
  public boolean dropTable(Identifier table) {
    throw onlyIndexes("drop a table");
  }

  @Override
  public void renameTable(Identifier from, Identifier to) {
    throw onlyIndexes("rename a table");
  }

  private UnsupportedOperationException onlyIndexes(String change) {
    return new UnsupportedOperationException(
        "catalog " + name + " builds indexes on Lance tables, and cannot " + change);
  }
}
