package io.lanceindexer.spark.internal.read;

import static io.lanceindexer.spark.internal.task.ScalaCollections.list;
import static io.lanceindexer.spark.internal.task.ScalaCollections.seq;

import java.lang.reflect.Constructor;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import org.apache.spark.rdd.ParallelCollectionRDD;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.catalyst.expressions.DynamicPruningSubquery;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.optimizer.ReplaceDistinctWithAggregate;
import org.apache.spark.sql.catalyst.plans.InnerLike;
import org.apache.spark.sql.catalyst.plans.LeftSemi$;
import org.apache.spark.sql.catalyst.plans.logical.BROADCAST$;
import org.apache.spark.sql.catalyst.plans.logical.CTERelationRef;
import org.apache.spark.sql.catalyst.plans.logical.Distinct;
import org.apache.spark.sql.catalyst.plans.logical.GlobalLimit;
import org.apache.spark.sql.catalyst.plans.logical.HintInfo;
import org.apache.spark.sql.catalyst.plans.logical.Join;
import org.apache.spark.sql.catalyst.plans.logical.JoinStrategyHint;
import org.apache.spark.sql.catalyst.plans.logical.LocalLimit;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.plans.logical.RepartitionByExpression;
import org.apache.spark.sql.execution.LogicalRDD;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.sql.types.DataTypes;
import scala.Option;

/**
 * How a scan comes by the keys of the other side of its join. Either way the keys are taken from
 * the very exchange that the join reads, because a second run of a plan might give other rows.
 */
enum KeySide {
  /** The join will broadcast that side, so its keys cost nothing. */
  BROADCAST {
    @Override
    LogicalPlan exchanged(LogicalPlan side) {
      return side;
    }

    @Override
    Expression filter(Expression column, LogicalPlan side, List<Expression> keys, int key) {
      return subquery(column, side, keys, key, /* onlyInBroadcast= */ true);
    }

    @Override
    boolean made(DynamicPruningSubquery filter, LogicalPlan side) {
      return filter.buildQuery().sameResult(side);
    }
  },

  /**
   * That side gets a shuffle of its own, and the scan waits for it. The shuffle is not by the keys,
   * since Spark splits the skewed partitions of a join only in shuffles that it adds itself.
   */
  SHUFFLED {
    @Override
    LogicalPlan exchanged(LogicalPlan side) {
      return new RepartitionByExpression(seq(List.of()), side, Option.empty(), Option.empty());
    }

    @Override
    Expression filter(Expression column, LogicalPlan side, List<Expression> keys, int key) {
      NamedExpression named = Catalyst.named(keys.get(key), "key");
      LogicalPlan distinct = new Distinct(new Project(seq(List.of(named)), side));
      // One too many tells the scan that the list is incomplete.
      Literal most = new Literal(RowScan.MOST_KEYS + 1, DataTypes.IntegerType);
      LogicalPlan some =
          new GlobalLimit(most, new LocalLimit(most, ReplaceDistinctWithAggregate.apply(distinct)));
      return subquery(column, some, List.of(named.toAttribute()), 0, /* onlyInBroadcast= */ false);
    }

    @Override
    boolean made(DynamicPruningSubquery filter, LogicalPlan side) {
      return !filter.onlyInBroadcast();
    }
  };

  /** A side is worth a shuffle up to this size, or up to a share of the scan that it may prune. */
  private static final double SMALL_BYTES = 10 << 20;

  private static final double SMALL_SHARE = 0.01;

  /** The side as the join and {@link #filter} must both have it. */
  abstract LogicalPlan exchanged(LogicalPlan side);

  /** A runtime filter of a column by one of the side's join keys. */
  abstract Expression filter(Expression column, LogicalPlan side, List<Expression> keys, int key);

  /** Whether a filter that the column has does as well as {@link #filter}. */
  abstract boolean made(DynamicPruningSubquery filter, LogicalPlan side);

  /** Empty if the keys of a join's side, 0 or 1, would cost more than they are likely to save. */
  static Optional<KeySide> of(Join join, int side) {
    LogicalPlan keys = list(join.children()).get(side);
    if (!keys.deterministic() || hint(join, 1 - side).orElse(null) instanceof BROADCAST$) {
      return Optional.empty();
    }
    double size = bytes(keys);
    double scanned = bytes(list(join.children()).get(1 - side));
    boolean isHinted = hint(join, 0).isPresent() || hint(join, 1).isPresent();
    boolean isSmall = size < scanned && size <= SQLConf.get().autoBroadcastJoinThreshold();
    if ((join.joinType() instanceof InnerLike
            || (join.joinType() instanceof LeftSemi$ && side == 1))
        && (isHinted ? hint(join, side).orElse(null) instanceof BROADCAST$ : isSmall)) {
      return Optional.of(BROADCAST);
    }
    // Adaptive execution might plan a join within the side in two ways, and so run it twice.
    LogicalPlan source = keys;
    while (source.children().size() == 1) {
      source = source.children().head();
    }
    // A side of no known size may be huge, and a small table saves too little to risk that.
    boolean isWorthIt =
        (bytes(source) >= (double) SQLConf.get().defaultSizeInBytes()
                && (scanned > SMALL_BYTES || isLocalList(source)))
            || (size < scanned && size <= Math.max(SMALL_BYTES, scanned * SMALL_SHARE));
    return isWorthIt && source.children().isEmpty() && !(source instanceof CTERelationRef)
        ? Optional.of(SHUFFLED)
        : Optional.empty();
  }

  /** PySpark makes an RDD of a list, and forgets its size. */
  private static boolean isLocalList(LogicalPlan source) {
    RDD<?> rows = source instanceof LogicalRDD ? ((LogicalRDD) source).rdd() : null;
    while (rows != null && rows.dependencies().size() == 1) {
      rows = rows.dependencies().head().rdd();
    }
    return rows instanceof ParallelCollectionRDD;
  }

  private static double bytes(LogicalPlan plan) {
    return plan.stats().sizeInBytes().doubleValue();
  }

  private static Optional<JoinStrategyHint> hint(Join join, int side) {
    Option<HintInfo> hint = side == 0 ? join.hint().leftHint() : join.hint().rightHint();
    return hint.isDefined() && hint.get().strategy().isDefined()
        ? Optional.of(hint.get().strategy().get())
        : Optional.empty();
  }

  /** The constructor takes one key in Spark 3.5 and several in 4, and gains optional arguments. */
  private static Expression subquery(
      Expression column,
      LogicalPlan plan,
      List<Expression> keys,
      int key,
      boolean onlyInBroadcast) {
    Constructor<?> constructor = DynamicPruningSubquery.class.getConstructors()[0];
    Object chosen = constructor.getParameterTypes()[3] == int.class ? key : seq(List.of(key));
    Object[] given = {
      column, plan, seq(keys), chosen, onlyInBroadcast, NamedExpression.newExprId()
    };
    Object[] arguments = Arrays.copyOf(given, constructor.getParameterCount());
    Arrays.fill(arguments, given.length, arguments.length, Option.empty());
    try {
      return (Expression) constructor.newInstance(arguments);
    } catch (ReflectiveOperationException e) {
      throw new LinkageError("cannot make a runtime filter on this release of Spark", e);
    }
  }
}
