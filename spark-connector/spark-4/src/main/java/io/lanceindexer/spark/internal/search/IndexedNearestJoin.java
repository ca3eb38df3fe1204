package io.lanceindexer.spark.internal.search;

import static io.lanceindexer.spark.internal.task.ScalaCollections.list;
import static io.lanceindexer.spark.internal.task.ScalaCollections.seq;

import io.lanceindexer.Search;
import io.lanceindexer.spark.internal.read.Catalyst;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.jspecify.annotations.Nullable;
import scala.collection.immutable.IndexedSeq;
import scala.collection.immutable.Seq;

/**
 * An {@code APPROX NEAREST BY} that an index is to serve, until {@link NearestJoinLowering}. It
 * keeps both children, so that Spark still resolves columns through it, and prunes and simplifies
 * both sides. The rest is what Scala would write for a case class.
 */
public final class IndexedNearestJoin extends LogicalPlan {
  final LogicalPlan left;
  final LogicalPlan right;
  final Expression query;
  final Expression ranking;
  final Terms terms;

  /** Spark copies a node through the constructor that takes its product's elements. */
  public IndexedNearestJoin(
      LogicalPlan left, LogicalPlan right, Expression query, Expression ranking, Terms terms) {
    this.left = left;
    this.right = right;
    this.query = query;
    this.ranking = ranking;
    this.terms = terms;
  }

  /** As that of Spark's node, in which every column can be null. */
  @Override
  public Seq<Attribute> output() {
    return seq(
        Stream.of(left, right)
            .flatMap(side -> list(side.output()).stream())
            .map(column -> column.withNullability(true))
            .collect(Collectors.toList()));
  }

  @Override
  public Seq<LogicalPlan> children() {
    return seq(List.of(left, right));
  }

  @Override
  public LogicalPlan withNewChildrenInternal(IndexedSeq<LogicalPlan> children) {
    return new IndexedNearestJoin(children.head(), children.last(), query, ranking, terms);
  }

  private List<Object> elements() {
    return List.of(left, right, query, ranking, terms);
  }

  @Override
  public int productArity() {
    return elements().size();
  }

  @Override
  public Object productElement(int position) {
    return elements().get(position);
  }

  @Override
  public boolean canEqual(Object other) {
    return other instanceof IndexedNearestJoin;
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof IndexedNearestJoin
        && elements().equals(((IndexedNearestJoin) other).elements());
  }

  @Override
  public int hashCode() {
    return elements().hashCode();
  }

  /** Applies filters on the left side's columns before the search. */
  public static final class LeftFilters extends Rule<LogicalPlan> {
    @Override
    public LogicalPlan apply(LogicalPlan given) {
      LogicalPlan plan = given.mapChildren(this::apply);
      if (!(plan instanceof Filter && ((Filter) plan).child() instanceof IndexedNearestJoin)) {
        return plan;
      }
      IndexedNearestJoin join = (IndexedNearestJoin) ((Filter) plan).child();
      return Catalyst.pushDown(
          (Filter) plan,
          join.left.outputSet(),
          test -> join.withNewChildren(seq(List.of(new Filter(test, join.left), join.right))));
    }
  }

  /** All of the join that Spark's rules leave as it is. */
  public static final class Terms {
    /** Spark's node, to return to if the right side's filters cannot all go to Lance. */
    final LogicalPlan original;

    final Search search;
    final boolean isOuter;

    public Terms(LogicalPlan original, Search search, boolean isOuter) {
      this.original = original;
      this.search = search;
      this.isOuter = isOuter;
    }

    @Override
    public boolean equals(@Nullable Object other) {
      return other instanceof Terms
          && isOuter == ((Terms) other).isOuter
          && search.toString().equals(((Terms) other).search.toString());
    }

    @Override
    public int hashCode() {
      return search.toString().hashCode();
    }

    @Override
    public String toString() {
      return (isOuter ? "LeftOuter" : "Inner") + ", nearest " + search.limit();
    }
  }
}
