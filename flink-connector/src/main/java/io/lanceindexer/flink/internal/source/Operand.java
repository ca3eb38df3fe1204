package io.lanceindexer.flink.internal.source;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.flink.table.types.logical.utils.LogicalTypeChecks.getLength;
import static org.apache.flink.table.types.logical.utils.LogicalTypeChecks.getPrecision;
import static org.apache.flink.table.types.logical.utils.LogicalTypeChecks.getScale;

import io.lanceindexer.flink.internal.rows.MembersReader;
import java.math.BigDecimal;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.table.expressions.CallExpression;
import org.apache.flink.table.expressions.FieldReferenceExpression;
import org.apache.flink.table.expressions.NestedFieldReferenceExpression;
import org.apache.flink.table.expressions.ResolvedExpression;
import org.apache.flink.table.expressions.ValueLiteralExpression;
import org.apache.flink.table.functions.BuiltInFunctionDefinitions;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.LogicalTypeFamily;
import org.apache.flink.table.types.logical.LogicalTypeRoot;

/** A column in a filter, whose values Flink sees as the table holds them. */
final class Operand {
  /** The digits of a decimal that every way of making it a double rounds alike. */
  private static final int DOUBLE_DIGITS = 15;

  /** From the top level down. */
  final List<String> names;

  /** As declared. */
  final LogicalType type;

  private final Field field;

  private Operand(List<String> names, LogicalType type, Field field) {
    this.names = names;
    this.type = type;
    this.field = field;
  }

  /** The column that an expression is, but for casts that change no value. */
  static Optional<Operand> of(ResolvedExpression expression, Schema table) {
    LogicalType type = expression.getOutputDataType().getLogicalType();
    if (expression instanceof FieldReferenceExpression) {
      return find(List.of(((FieldReferenceExpression) expression).getName()), type, table);
    }
    if (expression instanceof NestedFieldReferenceExpression) {
      String[] names = ((NestedFieldReferenceExpression) expression).getFieldNames();
      return find(List.of(names), type, table);
    }
    if (expression instanceof CallExpression
        && ((CallExpression) expression)
            .getFunctionDefinition()
            .equals(BuiltInFunctionDefinitions.CAST)) {
      ResolvedExpression inner = expression.getResolvedChildren().get(0);
      if (widens(inner.getOutputDataType().getLogicalType(), type)) {
        return of(inner, table);
      }
    }
    return Optional.empty();
  }

  private static Optional<Operand> find(List<String> names, LogicalType type, Schema table) {
    Optional<Field> field = member(table.getFields(), names.get(0));
    for (String name : names.subList(1, names.size())) {
      field = field.flatMap(parent -> member(parent.getChildren(), name));
    }
    return field
        .filter(found -> !MembersReader.rounds(type, found))
        .map(found -> new Operand(names, type, found));
  }

  private static Optional<Field> member(List<Field> fields, String name) {
    return fields.stream().filter(field -> field.getName().equals(name)).findFirst();
  }

  private static boolean widens(LogicalType from, LogicalType to) {
    if (from.is(LogicalTypeFamily.EXACT_NUMERIC) && to.is(LogicalTypeFamily.EXACT_NUMERIC)) {
      // An integer's precision counts a digit that it only partly has.
      return (to.is(LogicalTypeRoot.DECIMAL) || from.is(LogicalTypeFamily.INTEGER_NUMERIC))
          && getScale(to) >= getScale(from)
          && getPrecision(to) - getScale(to) >= getPrecision(from) - getScale(from);
    }
    if (from.is(LogicalTypeRoot.FLOAT)) {
      return to.is(LogicalTypeFamily.APPROXIMATE_NUMERIC);
    }
    if (from.getTypeRoot() != to.getTypeRoot()) {
      return false;
    }
    return from.is(LogicalTypeFamily.TIMESTAMP)
        ? getPrecision(to) >= getPrecision(from)
        : from.is(LogicalTypeRoot.VARCHAR) && getLength(to) >= getLength(from);
  }

  /** A constant as a {@code Literal} of this column's type. Only a float is rounded to it. */
  Optional<Object> literal(ResolvedExpression expression) {
    if (!(expression instanceof ValueLiteralExpression)) {
      return Optional.empty();
    }
    ValueLiteralExpression constant = (ValueLiteralExpression) expression;
    LogicalType given = constant.getOutputDataType().getLogicalType();
    if (type.is(LogicalTypeFamily.NUMERIC)) {
      return given.is(LogicalTypeFamily.NUMERIC) ? number(constant) : Optional.empty();
    }
    switch (type.getTypeRoot()) {
      case BOOLEAN:
        return constant.getValueAs(Boolean.class).map(value -> Map.of("boolean", value));
      case VARCHAR:
        return text(constant).map(value -> Map.of("text", value));
      case VARBINARY:
        return constant
            .getValueAs(byte[].class)
            .map(value -> Map.of("bytes", Base64.getEncoder().encodeToString(value)));
      case DATE:
        return constant.getValueAs(LocalDate.class).map(day -> Map.of("integer", day.toEpochDay()));
      case TIMESTAMP_WITHOUT_TIME_ZONE:
        return given.is(type.getTypeRoot())
            ? constant
                .getValueAs(LocalDateTime.class)
                .flatMap(at -> micros(at.toInstant(ZoneOffset.UTC)))
            : Optional.empty();
      case TIMESTAMP_WITH_LOCAL_TIME_ZONE:
        return given.is(type.getTypeRoot())
            ? constant.getValueAs(Instant.class).flatMap(Operand::micros)
            : Optional.empty();
      default:
        return Optional.empty();
    }
  }

  /** A constant string, unless it has half of a surrogate pair. */
  static Optional<String> text(ResolvedExpression expression) {
    return expression instanceof ValueLiteralExpression
        ? ((ValueLiteralExpression) expression)
            .getValueAs(String.class)
            .filter(UTF_8.newEncoder()::canEncode)
        : Optional.empty();
  }

  private Optional<Object> number(ValueLiteralExpression constant) {
    Optional<Number> value = constant.getValueAs(Number.class);
    if (type.is(LogicalTypeFamily.APPROXIMATE_NUMERIC)) {
      return value
          .filter(it -> !(it instanceof BigDecimal) || isShort((BigDecimal) it))
          .map(it -> type.is(LogicalTypeRoot.FLOAT) ? it.floatValue() : it.doubleValue())
          .map(it -> Map.of("float_bits", Double.doubleToLongBits(it)));
    }
    return value
        .filter(it -> !(it instanceof Float || it instanceof Double))
        .map(it -> new BigDecimal(it.toString()).movePointRight(storedScale()))
        .filter(it -> it.stripTrailingZeros().scale() <= 0)
        .map(BigDecimal::toBigInteger)
        .filter(it -> type.is(LogicalTypeRoot.DECIMAL) || it.bitLength() < Long.SIZE)
        .map(
            it ->
                type.is(LogicalTypeRoot.DECIMAL)
                    ? Map.of("unscaled", it.toString())
                    : Map.of("integer", it.longValue()));
  }

  private int storedScale() {
    ArrowType own = field.getType();
    return own instanceof ArrowType.Decimal ? ((ArrowType.Decimal) own).getScale() : 0;
  }

  private static boolean isShort(BigDecimal value) {
    return value.precision() <= DOUBLE_DIGITS && value.scale() <= DOUBLE_DIGITS;
  }

  private static Optional<Object> micros(Instant at) {
    return at.getNano() % 1000 == 0
        ? Optional.of(Map.of("integer", at.getEpochSecond() * 1_000_000 + at.getNano() / 1000))
        : Optional.empty();
  }
}
