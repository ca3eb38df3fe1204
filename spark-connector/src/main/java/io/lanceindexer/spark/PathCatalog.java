package io.lanceindexer.spark;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.NotFoundException;
import java.util.Map;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.analysis.NoSuchTableException;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableCatalog;
import org.apache.spark.sql.connector.catalog.TableChange;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/** What the catalogs of both Spark lines share: a table's name is its location. */
abstract class PathCatalog implements TableCatalog {
  private String name = "";

  @Override
  public void initialize(String name, CaseInsensitiveStringMap options) {
    this.name = name;
  }

  @Override
  public String name() {
    return name;
  }

  final IndexActions actionsOn(String table) {
    return IndexActions.on(SparkSession.active(), table).optionsOfCatalog(name);
  }

  @Override
  public Table loadTable(Identifier table) throws NoSuchTableException {
    if (table.namespace().length > 0) {
      throw new NoSuchTableException(table);
    }
    try {
      return new IndexedTable(table.name(), actionsOn(table.name()));
    } catch (NotFoundException e) {
      throw new NoSuchTableException(table);
    }
  }

  @Override
  public Table loadTable(Identifier table, String version) {
    throw onlyLatest("VERSION AS OF or the option versionAsOf");
  }

  @Override
  public Table loadTable(Identifier table, long timestamp) {
    throw onlyLatest("TIMESTAMP AS OF or the option timestampAsOf");
  }

  /** Spark's default would say that the table does not exist. */
  private InvalidInputException onlyLatest(String clause) {
    return new InvalidInputException(
        "catalog " + name + " reads a table's latest version, and cannot take " + clause);
  }

  /** Any location may hold a table, so there are none to list. */
  @Override
  public Identifier[] listTables(String[] namespace) {
    return new Identifier[0];
  }

  @Override
  @SuppressWarnings("deprecation")
  public Table createTable(
      Identifier table, StructType schema, Transform[] partitions, Map<String, String> properties) {
    throw onlyIndexes("create");
  }

  @Override
  public Table alterTable(Identifier table, TableChange... changes) {
    throw onlyIndexes("alter");
  }

  @Override
  public boolean dropTable(Identifier table) {
    throw onlyIndexes("drop");
  }

  @Override
  public void renameTable(Identifier from, Identifier to) {
    throw onlyIndexes("rename");
  }

  private UnsupportedOperationException onlyIndexes(String verb) {
    return new UnsupportedOperationException(
        "catalog " + name + " builds indexes on Lance tables, and cannot " + verb + " a table");
  }
}
