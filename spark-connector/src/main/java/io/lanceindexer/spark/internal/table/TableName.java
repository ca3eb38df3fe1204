package io.lanceindexer.spark.internal.table;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Namespace;
import io.lanceindexer.NotFoundException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.spark.internal.task.ScalaCollections;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.function.Supplier;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.parser.ParseException;
import org.apache.spark.sql.connector.catalog.Identifier;

/**
 * A name in one of this connector's catalogs: a table of its namespace or a location, and then
 * perhaps {@code branch_NAME}.
 */
public final class TableName {
  private static final String BRANCH = "branch_";
  private static final Pattern ABSOLUTE = Pattern.compile("/|[A-Za-z][\\w+.-]*:[/\\\\]");

  private final String catalog;
  private final List<String> parts;

  private TableName(String catalog, List<String> parts) {
    this.catalog = catalog;
    this.parts = List.copyOf(parts);
  }

  public static TableName of(String catalog, Identifier table) {
    List<String> parts = new ArrayList<>(List.of(table.namespace()));
    parts.add(table.name());
    return new TableName(catalog, parts);
  }

  /** Completes a name as Spark does after {@code FROM}. Empty if its catalog is not ours. */
  public static Optional<TableName> find(SparkSession spark, List<String> written) {
    List<String> all = new ArrayList<>(written);
    if (written.size() == 1 || CatalogOptions.classOf(spark, written.get(0)).isEmpty()) {
      all.add(0, spark.catalog().currentCatalog());
    }
    if (CatalogOptions.classOf(spark, all.get(0)).filter(CatalogOptions::isOurs).isEmpty()) {
      return Optional.empty();
    }
    if (written.size() == 1 && !spark.catalog().currentDatabase().isEmpty()) {
      all.addAll(1, split(spark, spark.catalog().currentDatabase()));
    }
    return Optional.of(new TableName(all.get(0), all.subList(1, all.size())));
  }

  /** Reads a name that is written as after {@code FROM}. */
  public static TableName parse(SparkSession spark, String text) {
    return find(spark, split(spark, text))
        .orElseThrow(
            () ->
                new InvalidInputException(
                    text
                        + " is not in a LanceIndexerCatalog; put the catalog's name first, as in"
                        + " lake.db.docs"));
  }

  /** Reads a location, or a name with or without this catalog's before it. */
  public static TableName inCatalog(SparkSession spark, String catalog, String text) {
    // Without a namespace, lake.lance is a relative path.
    boolean quoted = text.startsWith(catalog + ".`") || text.startsWith(quote(catalog) + ".");
    if (isAbsolute(text) || !(quoted || new CatalogOptions(spark, catalog).hasNamespace())) {
      return new TableName(catalog, List.of(text));
    }
    List<String> parts = split(spark, text);
    boolean qualified = parts.size() > 1 && parts.get(0).equals(catalog);
    return new TableName(catalog, parts.subList(qualified ? 1 : 0, parts.size()));
  }

  private static List<String> split(SparkSession spark, String text) {
    try {
      return ScalaCollections.list(spark.sessionState().sqlParser().parseMultipartIdentifier(text));
    } catch (ParseException e) {
      throw new InvalidInputException(
          "'" + text + "' is not a name such as lake.db.docs or lake.`s3://bucket/docs.lance`");
    }
  }

  private static boolean isAbsolute(String text) {
    return ABSOLUTE.matcher(text).lookingAt();
  }

  public String catalog() {
    return catalog;
  }

  /** What follows the catalog's name. */
  public List<String> parts() {
    return parts;
  }

  /** Gives the table with the catalog's options of each moment, so that its tokens may change. */
  Supplier<TableSettings> source(SparkSession spark) {
    Supplier<CatalogOptions> options = () -> new CatalogOptions(spark, catalog);
    int last = parts.size() - 1;
    if (last == 0 || !parts.get(last).startsWith(BRANCH) || !namesBranch(options.get())) {
      return () -> table(options.get(), parts);
    }
    String branch = parts.get(last).substring(BRANCH.length());
    return () -> table(options.get(), parts.subList(0, last)).branch(branch);
  }

  /** A table such as {@code db.branch_offices} keeps its name. */
  private boolean namesBranch(CatalogOptions options) {
    List<String> before = parts.subList(0, parts.size() - 1);
    Namespace namespace = options.namespace().orElse(null);
    return namespace == null
        || isAbsolute(before.get(before.size() - 1))
        || (!namespace.tableExists(options.idOf(parts))
            && namespace.tableExists(options.idOf(before)));
  }

  private TableSettings table(CatalogOptions options, List<String> name) {
    String last = name.get(name.size() - 1);
    // After USE, Spark puts the current namespace before a location too.
    if (isAbsolute(last) || (name.size() == 1 && !options.hasNamespace())) {
      return TableSettings.of(last);
    }
    String advice = "; to find tables by name, set spark.sql.catalog." + catalog + ".impl";
    return options
        .namespace()
        .map(namespace -> TableSettings.of(namespace, options.idOf(name)))
        .orElseThrow(() -> new NotFoundException("there is no table " + this + advice));
  }

  private static String quote(String part) {
    return "`" + part.replace("`", "``") + "`";
  }

  /** The catalog's name as SQL. */
  public String quotedCatalog() {
    return quote(catalog);
  }

  /** The whole name as SQL. */
  @Override
  public String toString() {
    return Stream.concat(Stream.of(catalog), parts.stream())
        .map(TableName::quote)
        .collect(Collectors.joining("."));
  }
}
