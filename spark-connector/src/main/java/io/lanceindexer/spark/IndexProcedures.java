package io.lanceindexer.spark;

import static io.lanceindexer.spark.TableArguments.BRANCH;
import static io.lanceindexer.spark.TableArguments.TABLE;
import static io.lanceindexer.spark.TableArguments.TIMESTAMP;
import static io.lanceindexer.spark.TableArguments.VERSION;
import static java.util.stream.Collectors.toList;

import io.lanceindexer.Cleaned;
import io.lanceindexer.Committed;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Tuning;
import io.lanceindexer.spark.internal.sql.Arguments;
import io.lanceindexer.spark.internal.sql.Parameter;
import io.lanceindexer.spark.internal.sql.Procedure;
import io.lanceindexer.spark.internal.table.TableName;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiFunction;
import org.apache.spark.sql.RowFactory;
import org.apache.spark.sql.SparkSession;

/** A catalog's actions as procedures. The table is always the first argument. */
final class IndexProcedures {
  private static final Parameter NAME = Parameter.required("name", "STRING", "The index's name");
  private static final Parameter INDEXES =
      Parameter.required(
          "indexes", "ARRAY<MAP<STRING, STRING>>", "Each index's name, column, type and options");
  private static final Parameter OPTIONS =
      Parameter.optional("options", "MAP<STRING, STRING>", "Options of the job")
          .byDefault(Map.of());
  // Not an interval, because Spark would take only DAY TO SECOND and refuse INTERVAL 6 HOURS.
  private static final Parameter OLDER_THAN =
      Parameter.optional("older_than_hours", "INT", "How long ago a build must have been abandoned")
          .byDefault(24);
  private static final Parameter DRY_RUN =
      Parameter.optional("dry_run", "BOOLEAN", "Report, and change nothing").byDefault(false);
  private static final Parameter RECALL =
      Parameter.required("recall", "DOUBLE", "The share of the true neighbours to find");
  private static final Parameter LIMIT =
      Parameter.optional("k", "INT", "The limit of the searches to tune");
  private static final Parameter QUERIES =
      Parameter.optional("queries", "INT", "How many of the table's vectors to measure with");

  private final String catalog;

  IndexProcedures(String catalog) {
    this.catalog = catalog;
  }

  List<Procedure> all() {
    return List.of(
        create(),
        upkeep("refresh_index", "Indexes what is not covered yet.", IndexActions::refresh),
        upkeep("optimize_index", "Refreshes, and joins segments.", IndexActions::optimize),
        maintain(),
        list(),
        verify(),
        tune(),
        drop(),
        clean());
  }

  /** {@code name} is what follows the catalog's. */
  Procedure find(List<String> name) {
    String wanted = String.join(".", name);
    List<Procedure> all = all();
    for (Procedure procedure : all) {
      if (wanted.equalsIgnoreCase(Procedure.NAMESPACE + "." + procedure.name())) {
        return procedure;
      }
    }
    throw new InvalidInputException(
        String.format(
            "no procedure %s. %s.%s has %s",
            wanted,
            catalog,
            Procedure.NAMESPACE,
            all.stream().map(Procedure::name).collect(toList())));
  }

  private IndexActions table(Arguments arguments) {
    TableName name =
        TableName.inCatalog(SparkSession.active(), catalog, arguments.text(TABLE.name()));
    return new IndexActions(TableArguments.choose(name, arguments));
  }

  private Procedure create() {
    return new Procedure(
        "create_indexes",
        "Builds indexes in one pass and one commit.",
        List.of(TABLE, INDEXES, BRANCH),
        ReportRows.COMMITTED,
        arguments -> {
          List<IndexConfig> configs =
              arguments.<Map<String, String>>items(INDEXES.name()).orElseThrow().stream()
                  .map(index -> config(index, arguments))
                  .collect(toList());
          IndexActions table = table(arguments);
          // Only a build of one index can leave the sorting to Spark.
          List<Committed> built =
              configs.size() == 1
                  ? List.of(table.execute(configs.get(0)))
                  : table.executeAll(configs);
          return built.stream().map(ReportRows::of).collect(toList());
        });
  }

  private static IndexConfig config(Map<String, String> index, Arguments arguments) {
    Map<String, String> options = new HashMap<>(index);
    String name = options.remove("name");
    String column = options.remove("column");
    if (name == null || column == null || !options.containsKey("type")) {
      throw arguments.refusal("each index needs the keys name, column and type");
    }
    return IndexDefinition.of(name, column, List.copyOf(options.entrySet()));
  }

  private Procedure upkeep(
      String name, String description, BiFunction<IndexActions, String, UpkeepAction> action) {
    return new Procedure(
        name,
        description,
        List.of(TABLE, NAME, OPTIONS, BRANCH),
        ReportRows.COMMITTED,
        arguments ->
            List.of(
                ReportRows.of(
                    action
                        .apply(table(arguments), arguments.text(NAME.name()))
                        .options(arguments.options(OPTIONS.name()))
                        .execute())));
  }

  private Procedure maintain() {
    return new Procedure(
        "maintain",
        "Compacts a table, and brings all its indexes up to date.",
        List.of(TABLE, OPTIONS, DRY_RUN, BRANCH),
        ReportRows.MAINTAINED,
        arguments ->
            List.of(
                ReportRows.of(
                    table(arguments)
                        .maintain()
                        .options(arguments.options(OPTIONS.name()))
                        .dryRun(arguments.flag(DRY_RUN.name()))
                        .execute())));
  }

  private Procedure list() {
    return new Procedure(
        "list_indexes",
        "Lists a table's indexes.",
        List.of(TABLE, VERSION, TIMESTAMP, BRANCH),
        ReportRows.INDEX,
        arguments -> table(arguments).list().stream().map(ReportRows::of).collect(toList()));
  }

  private Procedure verify() {
    return new Procedure(
        "verify_index",
        "Compares an index with the table.",
        List.of(TABLE, NAME, VERSION, TIMESTAMP, BRANCH),
        ReportRows.VERDICT,
        arguments -> List.of(ReportRows.of(table(arguments).verify(arguments.text(NAME.name())))));
  }

  private Procedure tune() {
    return new Procedure(
        "tune_index",
        "Finds the cheapest search options for a recall.",
        List.of(TABLE, NAME, RECALL, LIMIT, QUERIES, VERSION, TIMESTAMP, BRANCH),
        ReportRows.TUNED,
        arguments -> {
          double recall = arguments.find(RECALL.name(), Double.class).orElseThrow();
          Tuning request = Tuning.of(arguments.text(NAME.name()), recall);
          request = arguments.find(LIMIT.name(), Integer.class).map(request::limit).orElse(request);
          request =
              arguments.find(QUERIES.name(), Integer.class).map(request::queries).orElse(request);
          return List.of(ReportRows.of(table(arguments).tune(request)));
        });
  }

  private Procedure drop() {
    return new Procedure(
        "drop_index",
        "Drops an index.",
        List.of(TABLE, NAME, BRANCH),
        "name STRING",
        arguments -> {
          table(arguments).drop(arguments.text(NAME.name()));
          return List.of(RowFactory.create(arguments.text(NAME.name())));
        });
  }

  private Procedure clean() {
    return new Procedure(
        "clean_builds",
        "Removes the files of abandoned builds.",
        List.of(TABLE, OLDER_THAN, DRY_RUN, BRANCH),
        "builds ARRAY<STRING>, files INT, bytes BIGINT",
        arguments -> {
          Duration olderThan = Duration.ofHours(arguments.integer(OLDER_THAN.name()));
          if (olderThan.isNegative()) {
            throw arguments.refusal("older_than_hours cannot be negative");
          }
          Cleaned cleaned = table(arguments).clean(olderThan, arguments.flag(DRY_RUN.name()));
          return List.of(RowFactory.create(cleaned.builds(), cleaned.files(), cleaned.bytes()));
        });
  }
}
