package io.lanceindexer.spark.internal.read;

import static io.lanceindexer.spark.internal.read.Predicates.tagged;
import static io.lanceindexer.spark.internal.task.ScalaCollections.list;

import com.grack.nanojson.JsonWriter;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.spark.sql.catalyst.expressions.And;
import org.apache.spark.sql.catalyst.expressions.ArrayContains;
import org.apache.spark.sql.catalyst.expressions.ArraysOverlap;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Like;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.Not;
import org.apache.spark.sql.catalyst.expressions.Or;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.catalyst.util.V2ExpressionBuilder;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;

/** As {@link Predicates}, for conditions that have a test of a list, a pattern or JSON. */
final class CatalystPredicates {
  private final Predicates plain;

  CatalystPredicates(StructType schema) {
    plain = new Predicates(schema);
  }

  static boolean needsExtension(Expression condition) {
    return (condition instanceof And || condition instanceof Or || condition instanceof Not)
        ? list(condition.children()).stream().anyMatch(CatalystPredicates::needsExtension)
        : test(condition).isPresent();
  }

  /** Empty for a condition that has no such form, or that Spark will offer by itself. */
  Optional<String> toJson(Expression condition) {
    return needsExtension(condition) ? node(condition).map(JsonWriter::string) : Optional.empty();
  }

  private Optional<Object> node(Expression condition) {
    if (condition instanceof And || condition instanceof Or) {
      List<Expression> terms = Catalyst.terms(condition.getClass(), condition);
      return Predicates.balanced(condition instanceof And ? "and" : "or", terms, this::node);
    }
    if (condition instanceof Not) {
      return node(((Not) condition).child()).map(Predicates::not);
    }
    return test(condition)
        .or(
            () ->
                list(new V2ExpressionBuilder(condition, true).build().toList()).stream()
                    .findAny()
                    .flatMap(plain::node));
  }

  private static Optional<Object> test(Expression condition) {
    if (condition instanceof Like) {
      return like((Like) condition);
    }
    if (condition instanceof ArrayContains) {
      ArrayContains test = (ArrayContains) condition;
      return test.right() instanceof Literal
          ? hasAny(test.left(), test.right().dataType(), ((Literal) test.right()).value())
          : Optional.empty();
    }
    if (condition instanceof ArraysOverlap) {
      ArraysOverlap test = (ArraysOverlap) condition;
      return overlap(test.left(), test.right()).or(() -> overlap(test.right(), test.left()));
    }
    return JsonPredicates.test(condition);
  }

  private static Optional<Object> like(Like like) {
    String escape = String.valueOf(like.escapeChar());
    return Catalyst.column(like.left())
        .flatMap(column -> text(like.right()).map(text -> tagged("like", column, text, escape)));
  }

  /** A literal string of the binary collation. */
  static Optional<Object> text(Expression literal) {
    return literal instanceof Literal && literal.dataType().equals(DataTypes.StringType)
        ? Predicates.value(((Literal) literal).value(), DataTypes.StringType)
            .map(value -> value.get("text"))
        : Optional.empty();
  }

  private static Optional<Object> overlap(Expression list, Expression other) {
    if (!(other instanceof Literal && ((Literal) other).value() instanceof ArrayData)) {
      return Optional.empty();
    }
    DataType type = ((ArrayType) other.dataType()).elementType();
    return hasAny(list, type, ((ArrayData) ((Literal) other).value()).toObjectArray(type));
  }

  /** A null item never makes the test true. */
  private static Optional<Object> hasAny(Expression list, DataType type, Object... items) {
    Optional<List<String>> column = Catalyst.column(list);
    if (column.isEmpty() || !type.equals(((ArrayType) list.dataType()).elementType())) {
      return Optional.empty();
    }
    List<Object> wanted = Stream.of(items).filter(Objects::nonNull).collect(Collectors.toList());
    List<Object> values = new ArrayList<>();
    wanted.forEach(item -> Predicates.value(item, type).ifPresent(values::add));
    return values.size() == wanted.size()
        ? Optional.of(tagged("has_any", column.get(), values))
        : Optional.empty();
  }
}
