package io.lanceindexer.spark.internal.search;

import static io.lanceindexer.spark.internal.task.ScalaCollections.list;
import static io.lanceindexer.spark.internal.task.ScalaCollections.seq;
import static java.util.Objects.requireNonNull;

import io.lanceindexer.spark.internal.read.Catalyst;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.AttributeSet;
import org.apache.spark.sql.catalyst.expressions.CreateNamedStruct;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GetStructField;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.plans.logical.Expand;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.MapPartitions;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.jspecify.annotations.Nullable;

/**
 * Spark cannot see through a {@link NeighbourJoin}. This applies filters on the queries' columns
 * before the search, and reads no column of theirs that is not used.
 */
public final class QueryPushDown extends Rule<LogicalPlan> {
  @Override
  public LogicalPlan apply(LogicalPlan given) {
    LogicalPlan plan = given.mapChildren(this::apply);
    Nodes join = Nodes.of(plan instanceof Filter ? ((Filter) plan).child() : plan);
    if (join == null) {
      return plan;
    }
    return plan instanceof Filter ? join.filtered((Filter) plan) : join.pruned();
  }

  /** Those of {@link NeighbourJoin#over}, as far as Spark has optimized them. */
  private static final class Nodes {
    private final LogicalPlan top;
    private final NeighbourTask task;
    private final Project asking;
    private final CreateNamedStruct asked;

    /** The queries' columns that are still used, and the place of each in {@link #asked}. */
    private final List<Attribute> kept = new ArrayList<>();

    private final Map<ExprId, Integer> places = new HashMap<>();

    private Nodes(Expand top, NeighbourTask task, Project asking, CreateNamedStruct asked) {
      this.top = top;
      this.task = task;
      this.asking = asking;
      this.asked = asked;
      List<Expression> values = list(top.projections().head());
      for (int at = 0; at < values.size(); at++) {
        Expression value = values.get(at);
        if (top.child() instanceof Project) {
          value = Catalyst.below((Project) top.child(), value);
        }
        // The neighbour is a member of the pair itself.
        if (value.children().head() instanceof GetStructField) {
          kept.add(top.output().apply(at));
          places.put(top.output().apply(at).exprId(), ((GetStructField) value).ordinal());
        }
      }
    }

    static @Nullable Nodes of(LogicalPlan plan) {
      if (!(plan instanceof Expand)) {
        return null;
      }
      LogicalPlan pairs = ((Expand) plan).child();
      pairs = pairs instanceof Project ? ((Project) pairs).child() : pairs;
      if (!(pairs instanceof MapPartitions
          && ((MapPartitions) pairs).func() instanceof NeighbourTask
          && ((MapPartitions) pairs).child() instanceof Project)) {
        return null;
      }
      Project asking = (Project) ((MapPartitions) pairs).child();
      Expression named = asking.expressions().head();
      Expression asked = named instanceof Alias ? ((Alias) named).child() : named;
      NeighbourTask task = (NeighbourTask) ((MapPartitions) pairs).func();
      return asked instanceof CreateNamedStruct && asked.deterministic()
          ? new Nodes((Expand) plan, task, asking, (CreateNamedStruct) asked)
          : null;
    }

    LogicalPlan filtered(Filter filter) {
      return Catalyst.pushDown(
          filter,
          AttributeSet.apply(seq(kept)),
          condition -> {
            Filter rows =
                new Filter(Catalyst.mapAttributes(condition, this::input), asking.child());
            return replacing(top, new Project(asking.projectList(), rows));
          });
    }

    private Expression input(Expression column) {
      return asked.valExprs().apply(requireNonNull(places.get(((Attribute) column).exprId())));
    }

    /** The task knows the members by their places, so one that is not used stays as a null. */
    LogicalPlan pruned() {
      List<Expression> namesAndValues = list(asked.children());
      List<Expression> values = list(asked.valExprs());
      for (int at = 0; at < values.size(); at++) {
        if (task.carries(at) && !places.containsValue(at)) {
          namesAndValues.set(2 * at + 1, new Literal(null, values.get(at).dataType()));
        }
      }
      Expression fewer = asked.withNewChildren(seq(namesAndValues));
      Expression named = asking.expressions().head().withNewChildren(seq(List.of(fewer)));
      return replacing(top, new Project(seq(List.of((NamedExpression) named)), asking.child()));
    }

    private static LogicalPlan replacing(LogicalPlan node, Project asking) {
      return node.mapChildren(
          child -> node instanceof MapPartitions ? asking : replacing(child, asking));
    }
  }
}
