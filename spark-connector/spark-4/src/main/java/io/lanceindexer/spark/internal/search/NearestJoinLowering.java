package io.lanceindexer.spark.internal.search;

import static io.lanceindexer.spark.internal.task.ScalaCollections.list;
import static io.lanceindexer.spark.internal.task.ScalaCollections.seq;

import io.lanceindexer.spark.internal.read.Catalyst;
import io.lanceindexer.spark.internal.read.PlannedRead;
import io.lanceindexer.spark.internal.read.RowId;
import io.lanceindexer.spark.internal.table.ColumnPaths;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Collectors;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.AttributeSet;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.If;
import org.apache.spark.sql.catalyst.expressions.IsNotNull;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.expressions.UnscaledValue;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2ScanRelation;
import org.apache.spark.sql.execution.datasources.v2.V2ScanRelationPushDown;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.DecimalType;
import scala.Option;

/**
 * Turns each {@link IndexedNearestJoin} into a {@link NeighbourJoin}, once the optimizer has shown
 * which columns are used and has folded the right side's filters.
 */
public final class NearestJoinLowering extends Rule<LogicalPlan> {
  private static final String SPARKS_RULE =
      "org.apache.spark.sql.catalyst.optimizer.RewriteNearestByJoin$";

  @Override
  public LogicalPlan apply(LogicalPlan plan) {
    return lower(plan, plan.outputSet());
  }

  /** Gives a plan that has at least the {@code used} ones of its columns. */
  private static LogicalPlan lower(LogicalPlan plan, AttributeSet used) {
    LogicalPlan lowered = plan.mapChildren(child -> lower(child, usedOf(child, plan, used)));
    if (!(lowered instanceof IndexedNearestJoin)) {
      return lowered;
    }
    IndexedNearestJoin join = (IndexedNearestJoin) lowered;
    return throughIndex(join, used).orElseGet(() -> bySpark(join));
  }

  /** Spark has put a projection wherever it drops columns, but not directly below a filter. */
  private static AttributeSet usedOf(LogicalPlan child, LogicalPlan parent, AttributeSet used) {
    if (parent instanceof Project) {
      return parent.references();
    }
    return parent instanceof Filter ? used.$plus$plus(parent.references()) : child.outputSet();
  }

  private static Optional<LogicalPlan> throughIndex(IndexedNearestJoin join, AttributeSet used) {
    List<Attribute> rightColumns = among(join.right, used);
    List<Expression> values = new ArrayList<>(rightColumns);
    LogicalPlan right = V2ScanRelationPushDown.apply(join.right);
    while (right instanceof Project && right.deterministic()) {
      Project projection = (Project) right;
      values.replaceAll(value -> Catalyst.below(projection, value));
      right = projection.child();
    }
    // A filter that is left would apply after the ranking, and a cache has no index.
    if (!(right instanceof DataSourceV2ScanRelation)
        || !(((DataSourceV2ScanRelation) right).scan() instanceof PlannedRead)) {
      return Optional.empty();
    }
    PlannedRead read = (PlannedRead) ((DataSourceV2ScanRelation) right).scan();
    List<Attribute> fetched = among(right, AttributeSet.apply(seq(values)));
    List<String> paths =
        fetched.stream()
            .map(
                column ->
                    column.name().equals(RowId.NAME)
                        ? RowId.NAME
                        : ColumnPaths.quoted(List.of(column.name())))
            .collect(Collectors.toList());
    NeighbourJoin planned =
        new NeighbourJoin(read.access(), join.terms.search.select(paths), read.plan(), join.query);
    List<Attribute> leftColumns = among(join.left, used);
    LogicalPlan joined = planned.over(join.left, leftColumns, null);
    List<Attribute> kept = list(joined.output());
    Attribute neighbour = kept.remove(leftColumns.size());

    Map<ExprId, Expression> members = new HashMap<>();
    for (Attribute column : fetched) {
      Expression member = NeighbourJoin.member(neighbour, members.size());
      // A read gives the unsigned row id as a BIGINT.
      if (member.dataType() instanceof DecimalType
          && column.dataType().equals(DataTypes.LongType)) {
        member = new UnscaledValue(member);
      }
      if (!member.dataType().equals(column.dataType())) {
        return Optional.empty();
      }
      members.put(column.exprId(), member);
    }
    List<NamedExpression> columns = new ArrayList<>();
    for (Attribute column : leftColumns) {
      columns.add(standingFor(column, kept.get(columns.size())));
    }
    Expression isMatched = new IsNotNull(neighbour);
    for (int at = 0; at < values.size(); at++) {
      Expression value =
          Catalyst.mapAttributes(
              values.get(at),
              column -> members.getOrDefault(((Attribute) column).exprId(), column));
      Expression orNull = new If(isMatched, value, new Literal(null, value.dataType()));
      columns.add(standingFor(rightColumns.get(at), orNull));
    }
    LogicalPlan rows = join.terms.isOuter ? joined : new Filter(isMatched, joined);
    return Optional.of(new Project(seq(columns), rows));
  }

  private static List<Attribute> among(LogicalPlan plan, AttributeSet used) {
    List<Attribute> columns = list(plan.output());
    columns.removeIf(column -> !used.contains(column));
    return columns;
  }

  /** A value that takes the place of a column, for the nodes that refer to that. */
  private static NamedExpression standingFor(Attribute column, Expression value) {
    return new Alias(
        value,
        column.name(),
        column.exprId(),
        column.qualifier(),
        Option.apply(column.metadata()),
        seq(List.of()));
  }

  @SuppressWarnings("unchecked")
  private static LogicalPlan bySpark(IndexedNearestJoin join) {
    LogicalPlan own = join.terms.original.withNewChildren(join.children());
    try {
      Object rule = Class.forName(SPARKS_RULE).getField("MODULE$").get(null);
      return ((Rule<LogicalPlan>) rule).apply(own.mapExpressions(earlier -> join.ranking));
    } catch (ReflectiveOperationException e) {
      throw new LinkageError("this Spark has NEAREST BY, but not " + SPARKS_RULE, e);
    }
  }
}
