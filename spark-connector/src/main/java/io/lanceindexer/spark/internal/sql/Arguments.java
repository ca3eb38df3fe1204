package io.lanceindexer.spark.internal.sql;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.spark.internal.search.SearchSource;
import io.lanceindexer.spark.internal.table.TimeTravel;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.NamedArgumentExpression;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.catalyst.util.MapData;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.BooleanType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DoubleType;
import org.apache.spark.sql.types.IntegerType;
import org.apache.spark.sql.types.IntegralType;
import org.apache.spark.sql.types.MapType;
import org.apache.spark.sql.types.NumericType;
import org.apache.spark.sql.types.StringType;
import org.apache.spark.sql.types.TimestampType;
import org.jspecify.annotations.Nullable;

/**
 * The checked arguments of one call, as Java values: strings, integers, doubles, booleans, and
 * lists and maps of them. A timestamp is its text.
 */
public final class Arguments {
  private final String routine;
  private final Map<String, Object> values = new HashMap<>();

  private Arguments(String routine) {
    this.routine = routine;
  }

  /** Takes arguments that Spark has put in the order and the types of the parameters. */
  public static Arguments of(String routine, List<Parameter> parameters, InternalRow row) {
    Arguments arguments = new Arguments(routine);
    for (int i = 0; i < parameters.size(); i++) {
      DataType type = parameters.get(i).type();
      arguments.set(parameters.get(i), row.get(i, type), type);
    }
    return arguments;
  }

  /** Takes constants, first by position and then by name. */
  public static Arguments bind(String routine, List<Parameter> parameters, List<Expression> given) {
    Arguments arguments = new Arguments(routine);
    Set<Parameter> bound = new HashSet<>();
    for (Expression argument : given) {
      Parameter parameter = arguments.parameterOf(argument, bound.size(), parameters);
      Expression value =
          argument instanceof NamedArgumentExpression
              ? ((NamedArgumentExpression) argument).value()
              : argument;
      if (!bound.add(parameter)) {
        throw arguments.refusal(parameter.name() + " is given twice");
      }
      if (!value.foldable()) {
        throw arguments.refusal(parameter.name() + " must be a constant");
      }
      arguments.set(parameter, value.eval(null), value.dataType());
    }
    for (Parameter parameter : parameters) {
      if (parameter.isRequired() && !bound.contains(parameter)) {
        throw arguments.refusal("the argument " + parameter.name() + " is missing");
      }
      if (parameter.byDefault != null) {
        arguments.values.putIfAbsent(parameter.name(), parameter.byDefault);
      }
    }
    return arguments;
  }

  private Parameter parameterOf(Expression argument, int position, List<Parameter> parameters) {
    String all =
        parameters.stream()
            .map(Parameter::name)
            .collect(Collectors.joining(", ", "; it takes ", ""));
    if (argument instanceof NamedArgumentExpression) {
      String name = ((NamedArgumentExpression) argument).key();
      return parameters.stream()
          .filter(parameter -> parameter.name().equalsIgnoreCase(name))
          .findAny()
          .orElseThrow(() -> refusal("there is no argument " + name + all));
    }
    if (position >= parameters.size()) {
      throw refusal("there are too many arguments" + all);
    }
    return parameters.get(position);
  }

  private void set(Parameter parameter, @Nullable Object value, DataType type) {
    if (value != null || !parameter.takesNull()) {
      values.put(parameter.name(), read(parameter.name(), value, type, parameter.type()));
    }
  }

  private Object read(String name, @Nullable Object value, DataType given, DataType wanted) {
    if (value == null) {
      throw refusal(name + " cannot be NULL");
    }
    boolean isText = given instanceof StringType;
    if (wanted instanceof ArrayType && given instanceof ArrayType) {
      return list(name, (ArrayData) value, (ArrayType) given, (ArrayType) wanted);
    }
    if (wanted instanceof MapType && given instanceof MapType) {
      return map(name, (MapData) value, (MapType) given, (MapType) wanted);
    }
    if (wanted instanceof ArrayType
        && ((ArrayType) wanted).elementType() instanceof DoubleType
        && isText) {
      return SearchSource.parseVector(value.toString());
    }
    if (wanted instanceof TimestampType && (isText || given instanceof TimestampType)) {
      return isText ? value.toString() : TimeTravel.instant((Long) value).toString();
    }
    if (wanted instanceof StringType
        && (isText || given instanceof NumericType || given instanceof BooleanType)) {
      return value.toString();
    }
    if (wanted instanceof DoubleType && given instanceof NumericType) {
      return value instanceof Number
          ? ((Number) value).doubleValue()
          : Double.parseDouble(value.toString());
    }
    if (wanted instanceof IntegerType
        && given instanceof IntegralType
        && ((Number) value).intValue() == ((Number) value).longValue()) {
      return ((Number) value).intValue();
    }
    if (wanted instanceof BooleanType && given instanceof BooleanType) {
      return value;
    }
    throw refusal(name + " must be " + wanted.sql() + ", not " + given.sql());
  }

  private List<Object> list(String name, ArrayData items, ArrayType given, ArrayType wanted) {
    List<Object> list = new ArrayList<>();
    for (int i = 0; i < items.numElements(); i++) {
      Object item = items.get(i, given.elementType());
      list.add(read("an item of " + name, item, given.elementType(), wanted.elementType()));
    }
    return list;
  }

  private Map<Object, Object> map(String name, MapData pairs, MapType given, MapType wanted) {
    Map<Object, Object> map = new LinkedHashMap<>();
    for (int i = 0; i < pairs.numElements(); i++) {
      Object key = pairs.keyArray().get(i, given.keyType());
      Object value = pairs.valueArray().get(i, given.valueType());
      map.put(
          read("a key of " + name, key, given.keyType(), wanted.keyType()),
          read("option " + key, value, given.valueType(), wanted.valueType()));
    }
    return map;
  }

  /** The argument, if the routine has such a parameter and it was given. */
  public <T> Optional<T> find(String name, Class<T> type) {
    return Optional.ofNullable(values.get(name)).map(type::cast);
  }

  public String text(String name) {
    return find(name, String.class).orElseThrow();
  }

  public int integer(String name) {
    return find(name, Integer.class).orElseThrow();
  }

  public boolean flag(String name) {
    return find(name, Boolean.class).orElseThrow();
  }

  @SuppressWarnings("unchecked")
  public <T> Optional<List<T>> items(String name) {
    return Optional.ofNullable((List<T>) values.get(name));
  }

  @SuppressWarnings("unchecked")
  public Map<String, String> options(String name) {
    return Objects.requireNonNullElse((Map<String, String>) values.get(name), Map.of());
  }

  public InvalidInputException refusal(String reason) {
    return new InvalidInputException(routine + ": " + reason);
  }
}
