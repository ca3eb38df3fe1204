package io.lanceindexer.flink.internal.catalog;

import io.lanceindexer.AlreadyExistsException;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Namespace;
import io.lanceindexer.NotFoundException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.internal.sql.LanceTableFactory;
import io.lanceindexer.flink.internal.sql.SecretOptions;
import io.lanceindexer.flink.internal.storage.FileSystemSettings;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.table.catalog.CatalogBaseTable;
import org.apache.flink.table.catalog.CatalogDatabase;
import org.apache.flink.table.catalog.CatalogDatabaseImpl;
import org.apache.flink.table.catalog.CommonCatalogOptions;
import org.apache.flink.table.catalog.ObjectPath;
import org.apache.flink.table.catalog.exceptions.DatabaseAlreadyExistException;
import org.apache.flink.table.catalog.exceptions.DatabaseNotEmptyException;
import org.apache.flink.table.catalog.exceptions.DatabaseNotExistException;
import org.apache.flink.table.catalog.exceptions.ProcedureNotExistException;
import org.apache.flink.table.catalog.exceptions.TableAlreadyExistException;
import org.apache.flink.table.catalog.exceptions.TableNotExistException;
import org.apache.flink.table.factories.Factory;
import org.apache.flink.table.procedures.Procedure;

/**
 * The tables of a Lance namespace. A database is a child of its root, or a deeper one with dots in
 * its name. The tables' options hold none of the catalog's, so that no plan shows those.
 *
 * <p>It throws no {@code CatalogException}, to which Flink would add the statement's options.
 */
@SuppressWarnings("NullAway.Init") // Flink calls open.
final class LanceCatalog extends TablesOnlyCatalog {
  /** The database that stands for the namespace's root. */
  private static final String ROOT = "default_database";

  /** SQL reserves Spark's name for it, which therefore needs backticks. */
  private static final List<String> PROCEDURE_DATABASES = List.of("sys", "system");

  private final Map<String, String> options;
  private final ReadableConfig flink;
  private Namespace namespace;

  LanceCatalog(String name, Map<String, String> options, ReadableConfig flink) {
    super(name, options.getOrDefault(CommonCatalogOptions.DEFAULT_DATABASE_KEY, ROOT));
    this.options = new HashMap<>(options);
    this.options.remove(CommonCatalogOptions.CATALOG_TYPE.key());
    this.options.remove(CommonCatalogOptions.DEFAULT_DATABASE_KEY);
    this.flink = flink;
  }

  @Override
  public void open() {
    namespace = SecretOptions.namespace(options, "");
  }

  @Override
  public void close() {}

  @Override
  public Optional<Factory> getFactory() {
    return Optional.of(new LanceTableFactory(this::table));
  }

  private Namespace reachable() {
    return FileSystemSettings.apply(namespace, flink);
  }

  private static List<String> idOf(String database) {
    return database.equals(ROOT) ? List.of() : List.of(database.split("\\.", -1));
  }

  private static List<String> idOf(ObjectPath table) {
    List<String> id = new ArrayList<>(idOf(table.getDatabaseName()));
    id.add(table.getObjectName());
    return id;
  }

  private TableSettings table(ObjectPath path) {
    return TableSettings.of(namespace, idOf(path));
  }

  /** A table as a procedure's argument names it. */
  private TableSettings tableNamed(String name) {
    List<String> id = Namespace.parseName(name);
    boolean inRoot = id.size() == 2 && id.get(0).equals(ROOT);
    return TableSettings.of(namespace, inRoot ? id.subList(1, 2) : id);
  }

  private StoredTable stored(ObjectPath path) {
    return new StoredTable(table(path), flink);
  }

  @Override
  public List<String> listDatabases() {
    List<String> databases = new ArrayList<>(List.of(ROOT));
    databases.addAll(reachable().listNamespaces(List.of()));
    return databases;
  }

  @Override
  public boolean databaseExists(String name) {
    return name.equals(ROOT) || reachable().namespaceExists(idOf(name));
  }

  private void requireDatabase(String name) throws DatabaseNotExistException {
    if (!databaseExists(name)) {
      throw new DatabaseNotExistException(getName(), name);
    }
  }

  @Override
  public CatalogDatabase getDatabase(String name) throws DatabaseNotExistException {
    requireDatabase(name);
    return new CatalogDatabaseImpl(new HashMap<>(), null);
  }

  @Override
  public void createDatabase(String name, CatalogDatabase database, boolean ignoreIfExists)
      throws DatabaseAlreadyExistException {
    if (!database.getProperties().isEmpty()) {
      throw new InvalidInputException("a database of catalog " + getName() + " takes no options");
    }
    try {
      if (!name.equals(ROOT)) {
        reachable().createNamespace(idOf(name));
      } else if (!ignoreIfExists) {
        throw new DatabaseAlreadyExistException(getName(), name);
      }
    } catch (AlreadyExistsException e) {
      if (!ignoreIfExists) {
        throw new DatabaseAlreadyExistException(getName(), name, e);
      }
    }
  }

  @Override
  public void dropDatabase(String name, boolean ignoreIfNotExists, boolean cascade)
      throws DatabaseNotExistException, DatabaseNotEmptyException {
    if (name.equals(ROOT)) {
      throw new InvalidInputException(ROOT + " is the namespace's root, and cannot be dropped");
    }
    if (ignoreIfNotExists && !databaseExists(name)) {
      return;
    }
    List<String> tables = listTables(name);
    if (!reachable().listNamespaces(idOf(name)).isEmpty() || !(cascade || tables.isEmpty())) {
      throw new DatabaseNotEmptyException(getName(), name);
    }
    tables.forEach(table -> reachable().dropTable(idOf(new ObjectPath(name, table))));
    reachable().dropNamespace(idOf(name));
  }

  @Override
  public List<String> listTables(String database) throws DatabaseNotExistException {
    requireDatabase(database);
    return reachable().listTables(idOf(database));
  }

  @Override
  public boolean tableExists(ObjectPath path) {
    return stored(path).exists();
  }

  @Override
  public CatalogBaseTable getTable(ObjectPath path) throws TableNotExistException {
    try {
      return stored(path).describe();
    } catch (NotFoundException e) {
      throw new TableNotExistException(getName(), path, e);
    }
  }

  @Override
  public void createTable(ObjectPath path, CatalogBaseTable table, boolean ignoreIfExists)
      throws TableAlreadyExistException, DatabaseNotExistException {
    requireDatabase(path.getDatabaseName());
    if (!tableExists(path)) {
      stored(path).create(table);
    } else if (!ignoreIfExists) {
      throw new TableAlreadyExistException(getName(), path);
    }
  }

  @Override
  public void alterTable(ObjectPath path, CatalogBaseTable table, boolean ignoreIfNotExists)
      throws TableNotExistException {
    if (tableExists(path)) {
      stored(path).alter(table);
    } else if (!ignoreIfNotExists) {
      throw new TableNotExistException(getName(), path);
    }
  }

  @Override
  public void dropTable(ObjectPath path, boolean ignoreIfNotExists) throws TableNotExistException {
    try {
      reachable().dropTable(idOf(path));
    } catch (NotFoundException e) {
      if (!ignoreIfNotExists) {
        throw new TableNotExistException(getName(), path, e);
      }
    }
  }

  @Override
  public List<String> listProcedures(String database) throws DatabaseNotExistException {
    if (PROCEDURE_DATABASES.contains(database)) {
      return List.copyOf(IndexProcedures.all(this::tableNamed).keySet());
    }
    requireDatabase(database);
    return List.of();
  }

  @Override
  public Procedure getProcedure(ObjectPath path) throws ProcedureNotExistException {
    Procedure procedure = IndexProcedures.all(this::tableNamed).get(path.getObjectName());
    if (procedure == null || !PROCEDURE_DATABASES.contains(path.getDatabaseName())) {
      throw new ProcedureNotExistException(getName(), path);
    }
    return procedure;
  }
}
