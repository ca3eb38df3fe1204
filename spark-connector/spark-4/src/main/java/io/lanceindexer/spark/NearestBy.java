package io.lanceindexer.spark;

import com.grack.nanojson.JsonObject;
import io.lanceindexer.Search;
import io.lanceindexer.internal.query.Queries;
import io.lanceindexer.spark.internal.read.PlannedRead;
import io.lanceindexer.spark.internal.search.IndexedNearestJoin;
import io.lanceindexer.spark.internal.search.NearestJoinLowering;
import io.lanceindexer.spark.internal.search.NeighbourJoin;
import io.lanceindexer.spark.internal.table.ColumnPaths;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.task.ScalaCollections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.SparkSessionExtensions;
import org.apache.spark.sql.catalyst.expressions.And;
import org.apache.spark.sql.catalyst.expressions.EqualTo;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.If;
import org.apache.spark.sql.catalyst.expressions.IsNull;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.Size;
import org.apache.spark.sql.catalyst.plans.LeftOuter$;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.types.DataTypes;
import scala.runtime.AbstractPartialFunction;

/**
 * Claims each {@code APPROX NEAREST BY} that an index can serve, before the optimizer makes a cross
 * product of it. Spark 4.0 lacks the node and its functions, so they are known here by name.
 */
final class NearestBy extends Rule<LogicalPlan> {
  /** The session's settings under this are options of the search. */
  private static final String OPTIONS = "spark.lance_indexer.nearest.";

  private static final String CATALYST = "org.apache.spark.sql.catalyst.";
  private static final String NODE = CATALYST + "plans.logical.NearestByJoin";

  /** The metric that orders rows as a function does in a direction. */
  private static final Map<List<String>, String> METRICS =
      Map.of(
          List.of(CATALYST + "expressions.VectorL2Distance", "NearestByDistance"), "l2",
          List.of(CATALYST + "expressions.VectorCosineSimilarity", "NearestBySimilarity"), "cosine",
          List.of(CATALYST + "expressions.VectorInnerProduct", "NearestBySimilarity"), "dot");

  private final SparkSession spark;

  private NearestBy(SparkSession spark) {
    this.spark = spark;
  }

  static void inject(SparkSessionExtensions extensions) {
    extensions.injectPostHocResolutionRule(NearestBy::new);
    extensions.injectOptimizerRule(spark -> new IndexedNearestJoin.LeftFilters());
    extensions.injectPreCBORule(spark -> new NearestJoinLowering());
  }

  @Override
  public LogicalPlan apply(LogicalPlan statement) {
    return statement.resolveOperatorsUp(
        new AbstractPartialFunction<LogicalPlan, LogicalPlan>() {
          @Override
          public boolean isDefinedAt(LogicalPlan node) {
            return node.getClass().getName().equals(NODE) && node.resolved() && !node.isStreaming();
          }

          @Override
          public LogicalPlan apply(LogicalPlan node) {
            return claim(node, statement).orElse(node);
          }
        });
  }

  private Optional<LogicalPlan> claim(LogicalPlan node, LogicalPlan statement) {
    Map<String, Object> fields = new HashMap<>();
    for (int at = 0; at < node.productArity(); at++) {
      fields.put(node.productElementName(at), node.productElement(at));
    }
    LogicalPlan left = node.children().head();
    LogicalPlan right = node.children().last();
    Expression ranking = node.expressions().head();
    String metric =
        METRICS.get(List.of(ranking.getClass().getName(), String.valueOf(fields.get("direction"))));
    if (metric == null || !Boolean.TRUE.equals(fields.get("approx")) || !ranking.deterministic()) {
      return Optional.empty();
    }
    // All three functions are symmetric.
    List<Expression> sides = ScalaCollections.list(ranking.children());
    int own = isOver(sides.get(0), left) ? 0 : 1;
    Expression query = sides.get(own);
    Expression vector = sides.get(1 - own);
    if (!isOver(query, left) || !isOver(vector, right)) {
      return Optional.empty();
    }
    ColumnSource source = new ColumnSource(vector, right, statement);
    PlannedRead read = source.isSelected() ? source.read().orElse(null) : null;
    JsonObject found = read == null ? null : indexOf(read, source.names(), metric).orElse(null);
    if (read == null || found == null) {
      return Optional.empty();
    }

    String index = found.getString("index");
    int k = Integer.parseInt(String.valueOf(fields.get("numResults")));
    Search search = withOptions(Search.neighbours(index).limit(k).select(List.of()));
    try (OpenTable table = OpenTable.forQuery(read.access())) {
      table.call(builder -> Queries.of(builder).planJoin(search, read.plan()));
    }
    int dimension = found.getInt("dimension");
    new ColumnSource(query, left, statement)
        .dimension()
        .filter(length -> length != dimension)
        .ifPresent(length -> NeighbourJoin.checkDimension(read.access(), index, length));
    boolean isOuter = LeftOuter$.MODULE$.equals(fields.get("joinType"));
    return Optional.of(
        new IndexedNearestJoin(
            left,
            right,
            rankable(query, ranking, dimension),
            ranking,
            new IndexedNearestJoin.Terms(node, search, isOuter)));
  }

  private static boolean isOver(Expression expression, LogicalPlan plan) {
    return expression.references().subsetOf(plan.outputSet());
  }

  private static Optional<JsonObject> indexOf(PlannedRead read, List<String> names, String metric) {
    try (OpenTable table = OpenTable.forQuery(read.access())) {
      byte[] version = read.plan().version();
      return table.call(
          builder -> Queries.of(builder).vectorIndex(version, ColumnPaths.quoted(names), metric));
    }
  }

  private Search withOptions(Search plain) {
    Map<String, String> options = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
    // An inner join would drop a row whose nearest partitions have no row that passes the filters.
    options.put("fill_limit", "true");
    for (var setting : ScalaCollections.map(spark.conf().getAll()).entrySet()) {
      if (setting.getKey().startsWith(OPTIONS)) {
        options.put(setting.getKey().substring(OPTIONS.length()), setting.getValue());
      }
    }
    Search search = plain;
    for (var option : options.entrySet()) {
      search = search.option(option.getKey(), option.getValue());
    }
    return search;
  }

  /**
   * Spark matches no row where the function gives null: for a query that holds a null, or that has
   * no direction for a cosine. Such a query has no rank with itself either.
   */
  private static Expression rankable(Expression query, Expression ranking, int dimension) {
    Expression hasNoRank =
        new And(
            new EqualTo(new Size(query, false), new Literal(dimension, DataTypes.IntegerType)),
            new IsNull(ranking.withNewChildren(ScalaCollections.seq(List.of(query, query)))));
    return new If(hasNoRank, new Literal(null, query.dataType()), query);
  }
}
