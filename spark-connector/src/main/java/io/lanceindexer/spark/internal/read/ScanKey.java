package io.lanceindexer.spark.internal.read;

import static io.lanceindexer.spark.internal.task.ScalaCollections.list;
import static io.lanceindexer.spark.internal.task.ScalaCollections.seq;

import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.function.Function;
import java.util.function.Predicate;
import org.apache.spark.sql.catalyst.expressions.DynamicPruningSubquery;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.KnownFloatingPointNormalized;
import org.apache.spark.sql.catalyst.optimizer.NormalizeNaNAndZero;
import org.apache.spark.sql.catalyst.plans.FullOuter$;
import org.apache.spark.sql.catalyst.plans.InnerLike;
import org.apache.spark.sql.catalyst.plans.JoinType;
import org.apache.spark.sql.catalyst.plans.RightOuter$;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.Join;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2ScanRelation;

/** An output of a plan that is an indexed column of one of our scans, and can be filtered there. */
final class ScanKey {
  private final RowScan scan;
  private final Expression column;
  private final List<DynamicPruningSubquery> filters = new ArrayList<>();
  private Function<Expression, LogicalPlan> filtered;

  private ScanKey(DataSourceV2ScanRelation relation, Expression column) {
    this.scan = (RowScan) relation.scan();
    this.column = column;
    this.filtered = condition -> new Filter(condition, relation);
  }

  /** Follows a key down a plan, but into no side of a join that {@code isFixed}. */
  static Optional<ScanKey> find(LogicalPlan plan, Expression key, Predicate<LogicalPlan> isFixed) {
    if (key instanceof KnownFloatingPointNormalized || key instanceof NormalizeNaNAndZero) {
      return find(plan, key.children().head(), isFixed);
    }
    if (!key.references().subsetOf(plan.outputSet()) || Catalyst.column(key).isEmpty()) {
      return Optional.empty();
    }
    if (plan instanceof DataSourceV2ScanRelation) {
      return inScan((DataSourceV2ScanRelation) plan, key);
    }
    if (!list(plan.expressions()).stream().allMatch(Expression::deterministic)) {
      return Optional.empty();
    }
    if (plan instanceof Project) {
      return below(plan, 0, Catalyst.below((Project) plan, key), isFixed);
    }
    if (plan instanceof Filter) {
      Optional<ScanKey> found = below(plan, 0, key, isFixed);
      for (Expression condition : Catalyst.conjuncts(((Filter) plan).condition())) {
        if (found.isPresent()
            && condition instanceof DynamicPruningSubquery
            && ((DynamicPruningSubquery) condition).pruningKey().semanticEquals(key)) {
          found.get().filters.add((DynamicPruningSubquery) condition);
        }
      }
      return found;
    }
    if (plan instanceof Join) {
      Join join = (Join) plan;
      int side = key.references().subsetOf(join.left().outputSet()) ? 0 : 1;
      if (keepsRowsOf(join.joinType(), side) && !isFixed.test(list(join.children()).get(side))) {
        return below(plan, side, key, isFixed);
      }
    }
    return Optional.empty();
  }

  /** Whether a filter on one side's columns may as well come before the join. */
  private static boolean keepsRowsOf(JoinType type, int side) {
    return type instanceof InnerLike
        || (!(type instanceof FullOuter$) && side == (type instanceof RightOuter$ ? 1 : 0));
  }

  private static Optional<ScanKey> inScan(DataSourceV2ScanRelation relation, Expression key) {
    Expression column = Catalyst.spelledAsIn(relation, key);
    return relation.scan() instanceof RowScan
            && Catalyst.column(column).filter(((RowScan) relation.scan())::isKey).isPresent()
        ? Optional.of(new ScanKey(relation, column))
        : Optional.empty();
  }

  private static Optional<ScanKey> below(
      LogicalPlan plan, int child, Expression key, Predicate<LogicalPlan> isFixed) {
    List<LogicalPlan> children = list(plan.children());
    Optional<ScanKey> found = find(children.get(child), key, isFixed);
    found.ifPresent(
        inner ->
            inner.filtered =
                inner.filtered.andThen(
                    changed -> {
                      children.set(child, changed);
                      return plan.withNewChildren(seq(children));
                    }));
    return found;
  }

  /** The runtime filters that the column has. */
  List<DynamicPruningSubquery> filters() {
    return filters;
  }

  /** Has the scan's description name the column's index. */
  void announce() {
    scan.expectKeys(Catalyst.column(column).orElseThrow());
  }

  /** The whole plan, with a condition on the column just above the scan. */
  LogicalPlan filtered(Function<Expression, Expression> condition) {
    return filtered.apply(condition.apply(column));
  }
}
