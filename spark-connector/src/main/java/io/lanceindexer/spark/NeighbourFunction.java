package io.lanceindexer.spark;

import static io.lanceindexer.spark.internal.sql.Parameter.optional;
import static io.lanceindexer.spark.internal.sql.Parameter.required;

import io.lanceindexer.Search;
import io.lanceindexer.spark.internal.search.QueryPushDown;
import io.lanceindexer.spark.internal.sql.Arguments;
import java.util.List;
import java.util.Optional;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.SparkSessionExtensions;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;

/** The table function {@code lance_neighbours}. */
final class NeighbourFunction {
  private NeighbourFunction() {}

  static void inject(SparkSessionExtensions extensions) {
    SearchFunctions.inject(
        extensions,
        "lance_neighbours",
        List.of(
            required("queries", "STRING", "The name of a table or a view"),
            optional("vector_column", "STRING", "Its column of query vectors")),
        List.of(
            optional("text_column", "STRING", "Its column of query texts"),
            optional("max_distance", "DOUBLE", "The greatest distance of a neighbour"),
            optional("exclude_self", "BOOLEAN", "Whether a row is not its own neighbour")),
        NeighbourFunction::plan);
    extensions.injectOptimizerRule(spark -> new QueryPushDown());
  }

  private static LogicalPlan plan(Arguments arguments) {
    Optional<String> vectors = arguments.find("vector_column", String.class);
    Optional<String> texts = arguments.find("text_column", String.class);
    if (vectors.isPresent() == texts.isPresent()) {
      throw arguments.refusal("give exactly one of vector_column and text_column");
    }
    Search search = SearchFunctions.narrowed(Search.neighbours(arguments.text("index")), arguments);
    return NeighbourFrames.join(
        SearchFunctions.table(arguments),
        SparkSession.active().table(arguments.text("queries")),
        vectors.or(() -> texts).orElseThrow(),
        arguments
            .find("max_distance", Double.class)
            .map(most -> search.option("max_distance", most))
            .orElse(search),
        arguments.find("exclude_self", Boolean.class).orElse(false));
  }
}
