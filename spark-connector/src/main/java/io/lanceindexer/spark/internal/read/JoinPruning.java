package io.lanceindexer.spark.internal.read;

import static io.lanceindexer.spark.internal.task.ScalaCollections.list;
import static io.lanceindexer.spark.internal.task.ScalaCollections.seq;

import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import org.apache.spark.sql.ExperimentalMethods;
import org.apache.spark.sql.SparkSessionExtensions;
import org.apache.spark.sql.catalyst.expressions.And;
import org.apache.spark.sql.catalyst.expressions.Cast;
import org.apache.spark.sql.catalyst.expressions.DynamicPruningSubquery;
import org.apache.spark.sql.catalyst.expressions.EqualTo;
import org.apache.spark.sql.catalyst.expressions.EvalMode;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.planning.ExtractEquiJoinKeys;
import org.apache.spark.sql.catalyst.plans.FullOuter$;
import org.apache.spark.sql.catalyst.plans.InnerLike;
import org.apache.spark.sql.catalyst.plans.JoinType;
import org.apache.spark.sql.catalyst.plans.LeftSemi$;
import org.apache.spark.sql.catalyst.plans.RightOuter$;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.Join;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Subquery;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.IntegralType;
import scala.Option;

/**
 * Gives a scan that is joined on an indexed key a runtime filter of the other side's keys. Spark's
 * own rule is made for partitions, and wants that side both filtered and broadcast.
 */
public final class JoinPruning {
  private static final Rule<LogicalPlan> RULE = new LastRule();

  /** The plans that Spark's own runtime filters take keys from, and would not find if changed. */
  private final List<LogicalPlan> fixed = new ArrayList<>();

  private final boolean isSubquery;

  private JoinPruning(LogicalPlan plan) {
    isSubquery = plan instanceof Subquery;
    collectFixed(plan);
  }

  /**
   * Adds this rule and {@link CatalystFilters}. Only a session's extra optimizations run after
   * scans are built and subqueries have become joins.
   */
  public static void inject(SparkSessionExtensions extensions) {
    extensions.injectPreCBORule(
        session -> {
          ExperimentalMethods methods = session.experimental();
          List<Rule<LogicalPlan>> rules = list(methods.extraOptimizations());
          if (!rules.contains(RULE)) {
            rules.add(RULE);
            methods.extraOptimizations_$eq(seq(rules));
          }
          return new CatalystFilters();
        });
  }

  /** Spark repeats it until it changes nothing. */
  private static final class LastRule extends Rule<LogicalPlan> {
    @Override
    public LogicalPlan apply(LogicalPlan plan) {
      boolean isCorrelated = plan instanceof Subquery && ((Subquery) plan).correlated();
      SQLConf settings = SQLConf.get();
      return settings.dynamicPartitionPruningEnabled()
              && settings.exchangeReuseEnabled()
              && !isCorrelated
          ? new JoinPruning(plan).visit(plan)
          : plan;
    }
  }

  private void collectFixed(LogicalPlan plan) {
    if (plan instanceof Filter) {
      Catalyst.conjuncts(((Filter) plan).condition()).stream()
          .filter(DynamicPruningSubquery.class::isInstance)
          .forEach(filter -> fixed.add(((DynamicPruningSubquery) filter).buildQuery()));
    }
    list(plan.children()).forEach(this::collectFixed);
  }

  private boolean isFixed(LogicalPlan side) {
    return fixed.stream().anyMatch(side::sameResult);
  }

  private LogicalPlan visit(LogicalPlan plan) {
    if (!(plan instanceof Join)) {
      return plan.mapChildren(this::visit);
    }
    Join join = (Join) plan;
    return prune(join, 0).or(() -> prune(join, 1)).orElseGet(() -> join.mapChildren(this::side));
  }

  private LogicalPlan side(LogicalPlan side) {
    return isFixed(side) ? side : visit(side);
  }

  /** Whether the rows of a side, 0 or 1, that match nothing leave no trace in a join's result. */
  private static boolean dropsUnmatched(JoinType type, int side) {
    return type instanceof InnerLike
        || type instanceof LeftSemi$
        || (!(type instanceof FullOuter$) && side == (type instanceof RightOuter$ ? 0 : 1));
  }

  /** The join with one side pruned by the other's keys, and with the joins below it visited. */
  private Optional<LogicalPlan> prune(Join given, int side) {
    List<LogicalPlan> sides = list(given.children());
    LogicalPlan scanned = sides.get(side);
    if (given.condition().isEmpty()
        || given.isStreaming()
        || !dropsUnmatched(given.joinType(), side)
        || isFixed(scanned)) {
      return Optional.empty();
    }
    Expression condition =
        Catalyst.conjuncts(given.condition().get()).stream()
            .map(test -> withoutWidening(test, scanned))
            .reduce(And::new)
            .orElseThrow();
    Join join =
        new Join(
            given.left(), given.right(), given.joinType(), Option.apply(condition), given.hint());
    List<Expression> columns = keysOf(join, side);
    if (columns.stream().allMatch(key -> ScanKey.find(scanned, key, this::isFixed).isEmpty())) {
      return Optional.empty();
    }
    // The plan of a subquery may be optimized again as part of its query, but not its filters'.
    KeySide way = KeySide.of(join, 1 - side).orElse(null);
    if (way == null || (way == KeySide.SHUFFLED && isSubquery)) {
      return Optional.empty();
    }

    LogicalPlan other = side(sides.get(1 - side));
    LogicalPlan exchanged = way.exchanged(other);
    LogicalPlan pruned = scanned;
    boolean isChanged = false;
    for (int i = 0; i < columns.size(); i++) {
      int at = i;
      ScanKey key = ScanKey.find(pruned, columns.get(i), this::isFixed).orElse(null);
      if (key != null) {
        key.announce();
        if (key.filters().stream().noneMatch(filter -> way.made(filter, other))) {
          pruned =
              key.filtered(column -> way.filter(column, exchanged, keysOf(join, 1 - side), at));
          isChanged = true;
        }
      }
    }
    sides.set(side, visit(pruned));
    sides.set(1 - side, isChanged ? exchanged : other);
    return Optional.of((isChanged ? join : given).withNewChildren(seq(sides)));
  }

  private static List<Expression> keysOf(Join join, int side) {
    var keys = ExtractEquiJoinKeys.unapply(join);
    return keys.isEmpty() ? List.of() : list(side == 0 ? keys.get()._2() : keys.get()._3());
  }

  /**
   * Spark casts the narrower of two integers, and pushes no filter through a cast. Where that is an
   * indexed column, the other is cast instead. One that does not fit is null, and matches nothing.
   */
  private Expression withoutWidening(Expression test, LogicalPlan scanned) {
    List<Expression> operands = test instanceof EqualTo ? list(test.children()) : List.of();
    for (int i = 0; i < operands.size(); i++) {
      if (operands.get(i) instanceof Cast) {
        Expression column = ((Cast) operands.get(i)).child();
        DataType narrow = column.dataType();
        DataType wide = operands.get(i).dataType();
        if (narrow instanceof IntegralType
            && wide instanceof IntegralType
            && narrow.defaultSize() < wide.defaultSize()
            && ScanKey.find(scanned, column, this::isFixed).isPresent()) {
          return new EqualTo(
              column, new Cast(operands.get(1 - i), narrow, Option.empty(), EvalMode.TRY()));
        }
      }
    }
    return test;
  }
}
