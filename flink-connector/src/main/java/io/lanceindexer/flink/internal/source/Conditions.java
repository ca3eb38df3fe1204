package io.lanceindexer.flink.internal.source;

import static org.apache.flink.table.functions.BuiltInFunctionDefinitions.AND;
import static org.apache.flink.table.functions.BuiltInFunctionDefinitions.EQUALS;
import static org.apache.flink.table.functions.BuiltInFunctionDefinitions.GREATER_THAN;
import static org.apache.flink.table.functions.BuiltInFunctionDefinitions.GREATER_THAN_OR_EQUAL;
import static org.apache.flink.table.functions.BuiltInFunctionDefinitions.IS_NOT_NULL;
import static org.apache.flink.table.functions.BuiltInFunctionDefinitions.IS_NULL;
import static org.apache.flink.table.functions.BuiltInFunctionDefinitions.LESS_THAN;
import static org.apache.flink.table.functions.BuiltInFunctionDefinitions.LESS_THAN_OR_EQUAL;
import static org.apache.flink.table.functions.BuiltInFunctionDefinitions.LIKE;
import static org.apache.flink.table.functions.BuiltInFunctionDefinitions.NOT;
import static org.apache.flink.table.functions.BuiltInFunctionDefinitions.NOT_EQUALS;
import static org.apache.flink.table.functions.BuiltInFunctionDefinitions.OR;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.table.expressions.CallExpression;
import org.apache.flink.table.expressions.ResolvedExpression;
import org.apache.flink.table.functions.FunctionDefinition;
import org.apache.flink.table.types.logical.LogicalTypeFamily;
import org.apache.flink.table.types.logical.LogicalTypeRoot;

/** Translates Flink's filters, as far as Flink and Lance agree on them. */
final class Conditions {
  private static final Map<FunctionDefinition, String> COMPARISONS =
      Map.of(
          EQUALS, "eq",
          LESS_THAN, "lt",
          LESS_THAN_OR_EQUAL, "le",
          GREATER_THAN, "gt",
          GREATER_THAN_OR_EQUAL, "ge");
  private static final Map<String, String> MIRRORED =
      Map.of("eq", "eq", "lt", "gt", "le", "ge", "gt", "lt", "ge", "le");
  private static final Map<String, String> OR_EQUAL = Map.of("lt", "le", "gt", "ge");
  private static final Pattern PLAIN_LIKE = Pattern.compile("(%?)([^%_]+)(%?)");

  private final Schema table;

  Conditions(Schema table) {
    this.table = table;
  }

  Optional<Condition> of(ResolvedExpression filter) {
    if (!(filter instanceof CallExpression)) {
      return Operand.of(filter, table)
          .map(flag -> Condition.of("compare", flag.names, "eq", Map.of("boolean", true)));
    }
    FunctionDefinition function = ((CallExpression) filter).getFunctionDefinition();
    List<ResolvedExpression> operands = filter.getResolvedChildren();
    if (function.equals(AND)) {
      return all(flattened(filter, AND));
    }
    if (function.equals(OR)) {
      return any(flattened(filter, OR));
    }
    if (function.equals(NOT)) {
      return not(of(operands.get(0)));
    }
    if (function.equals(IS_NULL) || function.equals(IS_NOT_NULL)) {
      Optional<Condition> isNull =
          Operand.of(operands.get(0), table).map(it -> Condition.of("is_null", it.names));
      return function.equals(IS_NULL) ? isNull : not(isNull);
    }
    if (operands.size() != 2) {
      return Optional.empty();
    }
    ResolvedExpression left = operands.get(0);
    ResolvedExpression right = operands.get(1);
    if (function.equals(LIKE)) {
      return Operand.of(left, table)
          .filter(column -> column.type.is(LogicalTypeRoot.VARCHAR))
          .flatMap(column -> Operand.text(right).flatMap(pattern -> like(column, pattern)));
    }
    if (function.equals(NOT_EQUALS)) {
      return not(compare(left, "eq", right));
    }
    return Optional.ofNullable(COMPARISONS.get(function)).flatMap(how -> compare(left, how, right));
  }

  /** Flink hands a list of values over as a chain of pairs, as deep as the list is long. */
  private static List<ResolvedExpression> flattened(
      ResolvedExpression chain, FunctionDefinition link) {
    List<ResolvedExpression> parts = new ArrayList<>();
    Deque<ResolvedExpression> pending = new ArrayDeque<>(List.of(chain));
    while (!pending.isEmpty()) {
      ResolvedExpression part = pending.pop();
      if (isCall(part, link)) {
        part.getResolvedChildren().forEach(pending::push);
      } else {
        parts.add(part);
      }
    }
    return parts;
  }

  private static boolean isCall(ResolvedExpression expression, FunctionDefinition function) {
    return expression instanceof CallExpression
        && ((CallExpression) expression).getFunctionDefinition().equals(function);
  }

  private Optional<Condition> all(List<ResolvedExpression> filters) {
    List<Condition> parts = new ArrayList<>();
    filters.forEach(filter -> of(filter).ifPresent(parts::add));
    if (parts.isEmpty()) {
      return Optional.empty();
    }
    Condition all = Condition.join("and", parts);
    return Optional.of(parts.size() == filters.size() ? all : all.loose());
  }

  private Optional<Condition> any(List<ResolvedExpression> filters) {
    List<Condition> parts = new ArrayList<>();
    Map<List<String>, List<Object>> lists = new LinkedHashMap<>();
    for (ResolvedExpression filter : filters) {
      Optional<Condition> part = of(filter);
      if (part.isEmpty()) {
        return part;
      }
      List<ResolvedExpression> sides = filter.getResolvedChildren();
      Optional<Operand> column =
          part.get().exact && isCall(filter, EQUALS)
              ? Operand.of(sides.get(0), table)
              : Optional.empty();
      if (column.isPresent()) {
        lists
            .computeIfAbsent(column.get().names, unused -> new ArrayList<>())
            .add(column.get().literal(sides.get(1)).orElseThrow());
      } else {
        parts.add(part.get());
      }
    }
    lists.forEach((names, values) -> parts.add(Condition.of("in", names, values)));
    return Optional.of(Condition.join("or", parts));
  }

  private static Optional<Condition> not(Optional<Condition> inner) {
    return inner.filter(it -> it.exact).map(it -> Condition.of("not", it.json));
  }

  private Optional<Condition> compare(
      ResolvedExpression left, String how, ResolvedExpression right) {
    return Operand.of(left, table)
        .flatMap(column -> compare(column, how, right))
        .or(
            () ->
                Operand.of(right, table)
                    .flatMap(column -> compare(column, MIRRORED.getOrDefault(how, how), left)));
  }

  private static Optional<Condition> compare(
      Operand column, String how, ResolvedExpression constant) {
    Optional<Object> literal = column.literal(constant);
    if (column.type.is(LogicalTypeFamily.APPROXIMATE_NUMERIC)) {
      // Whether NaN is the greatest, and the zeros are equal, depends on the constant's type and
      // on the form that the planner gives the filter. This lets pass what any of them would.
      String wider = OR_EQUAL.getOrDefault(how, how);
      return literal.map(value -> Condition.of("compare", column.names, wider, value).loose());
    }
    if (column.type.is(LogicalTypeRoot.VARBINARY)) {
      // Flink has more than one order of bytes, and finds none of them in a list.
      return literal
          .filter(value -> how.equals("eq"))
          .map(value -> Condition.of("compare", column.names, how, value).loose());
    }
    return literal
        .filter(value -> how.equals("eq") || ordersAlike(constant))
        .map(value -> Condition.of("compare", column.names, how, value));
  }

  /** UTF-16 units and UTF-8 bytes are in different orders only from the surrogates upwards. */
  private static boolean ordersAlike(ResolvedExpression constant) {
    return Operand.text(constant).orElse("").chars().allMatch(c -> c < Character.MIN_SURROGATE);
  }

  private static Optional<Condition> like(Operand column, String pattern) {
    if (pattern.contains("\\")) {
      // It escapes in some of Flink's ways to match a pattern, and not in others.
      return Optional.empty();
    }
    Matcher plain = PLAIN_LIKE.matcher(pattern);
    if (!plain.matches()) {
      return Optional.of(Condition.of("like", Arrays.asList(column.names, pattern, null)).loose());
    }
    String text = plain.group(2);
    boolean anyEnd = !plain.group(3).isEmpty();
    if (!plain.group(1).isEmpty()) {
      return Optional.of(Condition.of(anyEnd ? "contains" : "ends_with", column.names, text));
    }
    return Optional.of(
        anyEnd
            ? Condition.of("starts_with", column.names, text)
            : Condition.of("compare", column.names, "eq", Map.of("text", text)));
  }
}
