package io.lanceindexer.spark;

import static io.lanceindexer.spark.internal.task.ScalaCollections.list;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.spark.internal.read.PlannedRead;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Cast;
import org.apache.spark.sql.catalyst.expressions.CreateArray;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GetStructField;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.plans.logical.CTERelationDef;
import org.apache.spark.sql.catalyst.plans.logical.CTERelationRef;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.LocalRelation;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.plans.logical.ResolvedHint;
import org.apache.spark.sql.catalyst.plans.logical.SubqueryAlias;
import org.apache.spark.sql.catalyst.plans.logical.Union;
import org.apache.spark.sql.catalyst.plans.logical.View;
import org.apache.spark.sql.catalyst.plans.logical.WithCTE;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import org.apache.spark.sql.types.DataType;

/** Where the values of an expression in an analysed plan come from, under aliases and views. */
final class ColumnSource {
  /** The nodes that give some of one child's rows, each at most once. */
  private static final List<Class<?>> SELECTING =
      List.of(
          Project.class,
          Filter.class,
          SubqueryAlias.class,
          View.class,
          ResolvedHint.class,
          WithCTE.class,
          CTERelationDef.class,
          CTERelationRef.class);

  private final Map<Long, LogicalPlan> definitions = new HashMap<>();
  private final List<String> members = new ArrayList<>();
  private Expression value;
  private LogicalPlan node;
  private boolean isSelected = true;

  /**
   * Follows an expression over the output of {@code plan}.
   *
   * @param statement the whole plan, in which the {@code WITH} clauses are
   */
  ColumnSource(Expression expression, LogicalPlan plan, LogicalPlan statement) {
    value = expression;
    node = plan;
    collectDefinitions(statement);
    boolean moved = true;
    while (moved) {
      moved = value instanceof Attribute ? descend((Attribute) value) : unwrap();
    }
  }

  private void collectDefinitions(LogicalPlan plan) {
    if (plan instanceof CTERelationDef) {
      definitions.put(((CTERelationDef) plan).id(), plan);
    }
    list(plan.children()).forEach(this::collectDefinitions);
  }

  private boolean unwrap() {
    if (value instanceof GetStructField) {
      GetStructField member = (GetStructField) value;
      members.add(0, member.childSchema().apply(member.ordinal()).name());
    } else if (!(value instanceof Alias) && !isIdleCast(value)) {
      return false;
    }
    value = value.children().head();
    return true;
  }

  /** A view casts each column to the type that it had when the view was made. */
  private static boolean isIdleCast(Expression value) {
    return value instanceof Cast
        && DataType.equalsIgnoreNullability(value.dataType(), ((Cast) value).child().dataType());
  }

  private boolean descend(Attribute column) {
    LogicalPlan from = node;
    if (from instanceof Project) {
      NamedExpression made = list(((Project) from).projectList()).get(placeIn(from, column));
      value = (Expression) made;
      node = ((Project) from).child();
    } else if (from instanceof CTERelationRef) {
      LogicalPlan definition = definitions.remove(((CTERelationRef) from).cteId());
      if (definition == null) {
        return false;
      }
      value = list(definition.output()).get(placeIn(from, column));
      node = definition;
    } else {
      List<LogicalPlan> children = list(from.children());
      // A union's columns are named after its first child's, and the last child of WITH is its
      // body.
      children.removeIf(child -> from instanceof Union || !child.outputSet().contains(column));
      if (children.isEmpty()) {
        return false;
      }
      node = children.get(children.size() - 1);
    }
    isSelected &= SELECTING.contains(from.getClass());
    return true;
  }

  private static int placeIn(LogicalPlan plan, Attribute column) {
    List<Attribute> output = list(plan.output());
    return output.stream()
        .map(Attribute::exprId)
        .collect(Collectors.toList())
        .indexOf(column.exprId());
  }

  private Optional<IndexedTable> table() {
    return Optional.of(node)
        .filter(leaf -> value instanceof Attribute && leaf instanceof DataSourceV2Relation)
        .map(leaf -> ((DataSourceV2Relation) leaf).table())
        .filter(IndexedTable.class::isInstance)
        .map(IndexedTable.class::cast);
  }

  /** A read of all of the version that the values come from, if they are a Lance column's. */
  Optional<PlannedRead> read() {
    return table()
        .map(table -> table.newScanBuilder(((DataSourceV2Relation) node).options()).build())
        .map(PlannedRead.class::cast);
  }

  /** The names that lead to that column. */
  List<String> names() {
    List<String> names = new ArrayList<>(members);
    names.add(0, list(node.output()).get(placeIn(node, (Attribute) value)).name());
    return names;
  }

  /** Whether the plan only filters and projects that table. */
  boolean isSelected() {
    return isSelected;
  }

  /** The length of the arrays, where it is known without reading a row and is the same for all. */
  Optional<Integer> dimension() {
    if (table().isPresent()) {
      List<Field> fields =
          table().get().actions().onDriver(DistributedIndexBuilder::schema).getFields();
      return dimensionOf(fields, names());
    }
    if (!members.isEmpty()) {
      return Optional.empty();
    }
    Expression array = value instanceof Cast ? ((Cast) value).child() : value;
    if (array instanceof CreateArray) {
      return Optional.of(array.children().size());
    }
    if (array instanceof Literal && ((Literal) array).value() instanceof ArrayData) {
      return Optional.of(((ArrayData) ((Literal) array).value()).numElements());
    }
    if (value instanceof Attribute && node instanceof LocalRelation) {
      int place = placeIn(node, (Attribute) value);
      Set<Integer> lengths =
          list(((LocalRelation) node).data()).stream()
              .filter(row -> !row.isNullAt(place))
              .map(row -> row.getArray(place).numElements())
              .collect(Collectors.toSet());
      return lengths.stream().filter(only -> lengths.size() == 1).findAny();
    }
    return Optional.empty();
  }

  private static Optional<Integer> dimensionOf(List<Field> fields, List<String> names) {
    Optional<Field> named =
        fields.stream().filter(field -> field.getName().equals(names.get(0))).findAny();
    if (names.size() > 1) {
      return named.flatMap(
          field -> dimensionOf(field.getChildren(), names.subList(1, names.size())));
    }
    return named
        .map(Field::getType)
        .filter(ArrowType.FixedSizeList.class::isInstance)
        .map(type -> ((ArrowType.FixedSizeList) type).getListSize());
  }
}
