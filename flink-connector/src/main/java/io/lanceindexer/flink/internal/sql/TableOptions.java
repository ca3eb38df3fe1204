package io.lanceindexer.flink.internal.sql;

import static org.apache.flink.configuration.ConfigOptions.key;
import static org.apache.flink.table.factories.FactoryUtil.CONNECTOR;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.TableSettings;
import java.util.Map;
import java.util.Set;
import org.apache.flink.configuration.ConfigOption;

/** Reads the options that say where a table is, which its source and its sink share. */
final class TableOptions {
  static final ConfigOption<String> PATH = key("path").stringType().noDefaultValue();
  static final ConfigOption<String> BRANCH = key("branch").stringType().noDefaultValue();
  private static final ConfigOption<String> TABLE = key("table").stringType().noDefaultValue();
  static final Set<ConfigOption<?>> FIXED = Set.of(PATH, TABLE, BRANCH);

  static final String STORAGE = "storage.";
  private static final String NAMESPACE = "namespace.";

  private TableOptions() {}

  /** The table of options that say themselves where it is. */
  static TableSettings of(Map<String, String> options) {
    String path = options.get(PATH.key());
    String table = options.get(TABLE.key());
    boolean named = options.keySet().stream().anyMatch(TableOptions::namesTable);
    if (path != null && named) {
      throw new InvalidInputException(
          "give either option 'path', or 'table' with 'namespace.impl', and not both");
    }
    if (path != null && path.isBlank()) {
      throw new InvalidInputException("the path of the table is empty");
    }
    if (path != null) {
      return reached(TableSettings.of(path), options);
    }
    if (table == null) {
      throw missing(named ? TABLE.key() : PATH.key());
    }
    return reached(TableSettings.of(SecretOptions.namespace(options, NAMESPACE), table), options);
  }

  /** A table that a catalog has named, with the branch and the storage options of a hint. */
  static TableSettings ofCatalogTable(TableSettings table, Map<String, String> options) {
    String connector = options.getOrDefault(CONNECTOR.key(), LanceTableFactory.IDENTIFIER);
    if (!connector.equals(LanceTableFactory.IDENTIFIER)) {
      throw new InvalidInputException(
          "the catalog holds only Lance tables; create " + table + " as a TEMPORARY table");
    }
    for (String name : options.keySet()) {
      if (name.equals(PATH.key()) || namesTable(name)) {
        throw new InvalidInputException(
            "the catalog says where table " + table + " is, so leave out option '" + name + "'");
      }
    }
    return reached(table, options);
  }

  /** Whether an option is the connector's name, or one that this class reads. */
  static boolean has(String name) {
    return name.equals(CONNECTOR.key())
        || name.startsWith(STORAGE)
        || name.startsWith(NAMESPACE)
        || FIXED.stream().anyMatch(option -> option.key().equals(name));
  }

  static InvalidInputException missing(String name) {
    return new InvalidInputException("option '" + name + "' is missing");
  }

  private static TableSettings reached(TableSettings table, Map<String, String> options) {
    return table
        .branch(options.getOrDefault(BRANCH.key(), "main"))
        .storageOptions(SecretOptions.under(options, STORAGE));
  }

  private static boolean namesTable(String option) {
    return option.equals(TABLE.key()) || option.startsWith(NAMESPACE);
  }
}
