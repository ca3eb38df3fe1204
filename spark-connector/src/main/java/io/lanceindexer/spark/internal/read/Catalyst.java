package io.lanceindexer.spark.internal.read;

import static io.lanceindexer.spark.internal.task.ScalaCollections.list;

import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.function.UnaryOperator;
import org.apache.spark.sql.catalyst.expressions.And;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GetStructField;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;

/** Takes Catalyst's expressions apart. */
final class Catalyst {
  private Catalyst() {}

  static List<Expression> conjuncts(Expression condition) {
    return terms(And.class, condition);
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

  static Expression mapAttributes(Expression tree, UnaryOperator<Expression> change) {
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
