package io.lanceindexer.spark.internal.read;

import com.grack.nanojson.JsonWriter;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.function.Function;
import org.apache.spark.sql.connector.expressions.Expression;
import org.apache.spark.sql.connector.expressions.Literal;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.connector.expressions.filter.Predicate;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.DecimalType;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.unsafe.types.UTF8String;
import org.jspecify.annotations.Nullable;

/**
 * Writes Spark's predicates as the JSON of {@code Predicate} in {@code read/predicate.rs}, which
 * decides whether Lance gives them the same meaning.
 *
 * <p>Literals are in Catalyst's own form, so no calendar or time zone touches them.
 */
final class Predicates {
  private static final Map<String, String> COMPARISONS =
      Map.of("=", "eq", "<", "lt", "<=", "le", ">", "gt", ">=", "ge");

  private final StructType schema;

  Predicates(StructType schema) {
    this.schema = schema;
  }

  /** Empty for a predicate that has no such form. */
  Optional<String> toJson(Predicate predicate) {
    return node(predicate).map(JsonWriter::string);
  }

  Optional<Object> node(Expression expression) {
    if (!(expression instanceof Predicate)) {
      return Optional.empty();
    }
    String name = ((Predicate) expression).name();
    List<Expression> children = List.of(expression.children());
    if (name.equals("AND") || name.equals("OR")) {
      List<Expression> terms = new ArrayList<>();
      collectTerms(name, expression, terms);
      return balanced(name.toLowerCase(Locale.ROOT), terms, this::node);
    }
    if (name.equals("NOT")) {
      return node(children.get(0)).map(Predicates::not);
    }
    // Spark puts the column of a comparison first.
    if (children.isEmpty() || !(children.get(0) instanceof NamedReference)) {
      return Optional.empty();
    }
    List<String> column = List.of(((NamedReference) children.get(0)).fieldNames());
    List<Map<String, Object>> values = new ArrayList<>();
    for (Expression child : children.subList(1, children.size())) {
      typeOf(column).flatMap(type -> literal(child, type)).ifPresent(values::add);
    }
    return values.size() == children.size() - 1 ? test(name, column, values) : Optional.empty();
  }

  private static void collectTerms(String operator, Expression expression, List<Expression> terms) {
    if (expression instanceof Predicate && ((Predicate) expression).name().equals(operator)) {
      for (Expression child : expression.children()) {
        collectTerms(operator, child, terms);
      }
    } else {
      terms.add(expression);
    }
  }

  /** The JSON's depth is limited, and a generated chain of ORs can be long. */
  static <T> Optional<Object> balanced(
      String operator, List<T> terms, Function<T, Optional<Object>> node) {
    if (terms.size() < 2) {
      return terms.stream().findAny().flatMap(node);
    }
    int half = terms.size() / 2;
    return balanced(operator, terms.subList(0, half), node)
        .flatMap(
            first ->
                balanced(operator, terms.subList(half, terms.size()), node)
                    .map(second -> tagged(operator, first, second)));
  }

  private static Optional<Object> test(
      String name, List<String> column, List<Map<String, Object>> values) {
    Object isNull = Map.of("is_null", column);
    switch (name) {
      case "IS_NULL":
        return Optional.of(isNull);
      case "IS_NOT_NULL":
        return Optional.of(not(isNull));
      case "IN":
        return Optional.of(tagged("in", column, values));
      case "STARTS_WITH":
      case "ENDS_WITH":
      case "CONTAINS":
        return Optional.ofNullable(values.get(0).get("text"))
            .map(text -> tagged(name.toLowerCase(Locale.ROOT), column, text));
      case "<>":
        return test("=", column, values).map(Predicates::not);
      case "<=>":
        return test("=", column, values).map(equal -> tagged("and", not(isNull), equal));
      default:
        return comparison(name).map(how -> tagged("compare", column, how, values.get(0)));
    }
  }

  static Optional<String> comparison(String operator) {
    return Optional.ofNullable(COMPARISONS.get(operator));
  }

  static Object not(Object inner) {
    return Map.of("not", inner);
  }

  static Object tagged(String tag, Object... parts) {
    return Map.of(tag, List.of(parts));
  }

  private Optional<DataType> typeOf(List<String> column) {
    DataType type = schema;
    for (String name : column) {
      if (!(type instanceof StructType) || ((StructType) type).getFieldIndex(name).isEmpty()) {
        return Optional.empty();
      }
      type = ((StructType) type).apply(name).dataType();
    }
    return Optional.of(type);
  }

  /** Requiring the column's very type rules out another scale, and any collation but binary. */
  private static Optional<Map<String, Object>> literal(Expression expression, DataType type) {
    if (!(expression instanceof Literal) || !type.equals(((Literal<?>) expression).dataType())) {
      return Optional.empty();
    }
    return value(((Literal<?>) expression).value(), type);
  }

  static Optional<Map<String, Object>> value(@Nullable Object value, DataType type) {
    if (value instanceof Boolean) {
      return Optional.of(Map.of("boolean", value));
    }
    if (value instanceof Float || value instanceof Double) {
      long bits = Double.doubleToRawLongBits(((Number) value).doubleValue());
      return Optional.of(Map.of("float_bits", bits));
    }
    if (value instanceof Decimal) {
      BigDecimal number = ((Decimal) value).toJavaBigDecimal();
      BigDecimal unscaled = number.movePointRight(((DecimalType) type).scale());
      return Optional.of(Map.of("unscaled", unscaled.toPlainString()));
    }
    if (value instanceof Number && !(type instanceof DecimalType)) {
      return Optional.of(Map.of("integer", ((Number) value).longValue()));
    }
    if (value instanceof byte[] && type.equals(DataTypes.BinaryType)) {
      return Optional.of(Map.of("bytes", Base64.getEncoder().encodeToString((byte[]) value)));
    }
    // Spark's strings may hold bytes that are not UTF-8.
    if (value instanceof UTF8String && UTF8String.fromString(value.toString()).equals(value)) {
      return Optional.of(Map.of("text", value.toString()));
    }
    return Optional.empty();
  }
}
