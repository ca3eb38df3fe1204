package io.lanceindexer.spark.internal.read;

import static io.lanceindexer.spark.internal.task.ScalaCollections.list;
import static io.lanceindexer.spark.internal.task.ScalaCollections.seq;

import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.function.Function;
import java.util.function.UnaryOperator;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.And;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.AttributeSet;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GetStructField;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.expressions.SubqueryExpression;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import scala.Option;

/** Takes Catalyst's expressions apart, and puts them together. */
public final class Catalyst {
  private Catalyst() {}

  static List<Expression> conjuncts(Expression condition) {
    return terms(And.class, condition);
  }

  /** The rows of a plan that pass some conditions. */
  static LogicalPlan filtered(LogicalPlan plan, List<Expression> conditions) {
    return conditions.stream()
        .reduce(And::new)
        .<LogicalPlan>map(all -> new Filter(all, plan))
        .orElse(plan);
  }

  /**
   * Moves those of a filter's conditions that need only some columns.
   *
   * @param applying gives the filter's child with a condition somewhere within it
   */
  public static LogicalPlan pushDown(
      Filter filter, AttributeSet columns, Function<Expression, LogicalPlan> applying) {
    List<Expression> left = conjuncts(filter.condition());
    List<Expression> moved = new ArrayList<>(left);
    moved.removeIf(
        test -> !test.references().subsetOf(columns) || SubqueryExpression.hasSubquery(test));
    left.removeAll(moved);
    return moved.stream()
        .reduce(And::new)
        .filter(any -> filter.condition().deterministic())
        .map(all -> filtered(applying.apply(all), left))
        .orElse(filter);
  }

  /** The operands of a tree of one operator. */
  static List<Expression> terms(Class<?> operator, Expression tree) {
    List<Expression> terms = new ArrayList<>();
    collect(operator, tree, terms);
    return terms;
  }

  private static void collect(Class<?> operator, Expression tree, List<Expression> terms) {
    if (operator.isInstance(tree)) {
      list(tree.children()).forEach(child -> collect(operator, child, terms));
    } else {
      terms.add(tree);
    }
  }

  /** The names of a column, or of a struct's member from the top level down. */
  static Optional<List<String>> column(Expression expression) {
    if (expression instanceof Attribute) {
      return Optional.of(List.of(((Attribute) expression).name()));
    }
    if (!(expression instanceof GetStructField)) {
      return Optional.empty();
    }
    GetStructField member = (GetStructField) expression;
    return column(member.child())
        .map(
            above -> {
              List<String> names = new ArrayList<>(above);
              names.add(nameOf(member));
              return names;
            });
  }

  /** As the schema spells it, which a query need not. */
  static String nameOf(GetStructField member) {
    return member.childSchema().fields()[member.ordinal()].name();
  }

  /** A new column. */
  public static NamedExpression named(Expression value, String name) {
    return new Alias(
        value, name, NamedExpression.newExprId(), seq(List.of()), Option.empty(), seq(List.of()));
  }

  /** An expression over a projection's output, as one over its input. */
  public static Expression below(Project projection, Expression tree) {
    List<NamedExpression> outputs = list(projection.projectList());
    return mapAttributes(
        tree,
        used ->
            outputs.stream()
                .filter(
                    made ->
                        made instanceof Alias && made.exprId().equals(((Attribute) used).exprId()))
                .map(made -> ((Alias) made).child())
                .findAny()
                .orElse(used));
  }

  public static Expression mapAttributes(Expression tree, UnaryOperator<Expression> change) {
    return tree instanceof Attribute
        ? change.apply(tree)
        : tree.mapChildren(child -> mapAttributes(child, change));
  }

  /** Gives columns the names that a relation has for them, in place of a query's. */
  static Expression spelledAsIn(LogicalPlan relation, Expression tree) {
    List<Attribute> columns = list(relation.output());
    return mapAttributes(
        tree,
        used ->
            columns.stream()
                .filter(column -> column.exprId().equals(((Attribute) used).exprId()))
                .<Expression>map(column -> ((Attribute) used).withName(column.name()))
                .findAny()
                .orElse(used));
  }
}
