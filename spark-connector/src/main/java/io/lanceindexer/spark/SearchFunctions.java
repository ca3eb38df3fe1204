package io.lanceindexer.spark;

import static io.lanceindexer.spark.TableArguments.BRANCH;
import static io.lanceindexer.spark.TableArguments.TABLE;
import static io.lanceindexer.spark.TableArguments.TIMESTAMP;
import static io.lanceindexer.spark.TableArguments.VERSION;
import static io.lanceindexer.spark.internal.sql.Parameter.optional;
import static io.lanceindexer.spark.internal.sql.Parameter.required;

import io.lanceindexer.Search;
import io.lanceindexer.internal.query.QueryChoice;
import io.lanceindexer.spark.internal.search.SearchScan;
import io.lanceindexer.spark.internal.sql.Arguments;
import io.lanceindexer.spark.internal.sql.Parameter;
import io.lanceindexer.spark.internal.sql.TableFunctions;
import io.lanceindexer.spark.internal.table.SessionTable;
import io.lanceindexer.spark.internal.table.TableName;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.SparkSessionExtensions;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;

/** The table function {@code lance_search}, and the parameters that others share with it. */
final class SearchFunctions {
  private SearchFunctions() {}

  static void inject(SparkSessionExtensions extensions) {
    inject(
        extensions,
        "lance_search",
        List.of(
            optional("text", "STRING", "Plain words"),
            optional("query", "STRING", "A structured query as JSON"),
            optional("vector", "ARRAY<DOUBLE>", "The vector whose nearest rows are wanted")),
        List.of(
            optional("also_in", "ARRAY<STRING>", "More full-text indexes for the text or query"),
            optional("vector_index", "STRING", "The index for the vector of a hybrid search"),
            optional("offset", "INT", "How many of the best rows to pass over")),
        SearchFunctions::search);
  }

  /** By position, {@code own} parameters come before the shared ones, and {@code last} after. */
  static void inject(
      SparkSessionExtensions extensions,
      String name,
      List<Parameter> own,
      List<Parameter> last,
      Function<Arguments, LogicalPlan> plan) {
    List<Parameter> all =
        new ArrayList<>(List.of(TABLE, required("index", "STRING", "The index's name")));
    all.addAll(own);
    all.addAll(
        List.of(
            optional("k", "INT", "How many rows to find"),
            optional("filter", "STRING", "A condition in Lance's SQL, applied before the ranking"),
            optional("columns", "ARRAY<STRING>", "The columns to return"),
            optional("options", "MAP<STRING, STRING>", "Options of the search"),
            VERSION,
            TIMESTAMP,
            BRANCH));
    all.addAll(last);
    String usage =
        all.stream()
            .map(parameter -> "\n  " + parameter.name() + ": " + parameter.comment())
            .collect(Collectors.joining("", name + " takes", ""));
    TableFunctions.inject(
        extensions, name, usage, given -> plan.apply(Arguments.bind(name, all, given)));
  }

  private static LogicalPlan search(Arguments arguments) {
    Search search =
        QueryChoice.of(
                arguments.text("index"),
                arguments.find("text", String.class).orElse(null),
                arguments.find("query", String.class).orElse(null),
                arguments.<Double>items("vector").orElse(null),
                arguments.find("vector_index", String.class).orElse(null),
                name -> name)
            .alsoIn(arguments.<String>items("also_in").orElse(List.of()))
            .offset(arguments.find("offset", Integer.class).orElse(0));
    return SearchScan.of(table(arguments), narrowed(search, arguments));
  }

  static SessionTable table(Arguments arguments) {
    return TableArguments.choose(
        TableName.parse(SparkSession.active(), arguments.text(TABLE.name())), arguments);
  }

  static Search narrowed(Search query, Arguments arguments) {
    Search search = arguments.find("k", Integer.class).map(query::limit).orElse(query);
    search = arguments.find("filter", String.class).map(search::filter).orElse(search);
    search = arguments.<String>items("columns").map(search::select).orElse(search);
    for (Map.Entry<String, String> option : arguments.options("options").entrySet()) {
      search = search.option(option.getKey(), option.getValue());
    }
    return search;
  }
}
