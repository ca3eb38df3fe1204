package io.lanceindexer.spark.internal.read;

import static io.lanceindexer.spark.internal.read.Predicates.tagged;
import static io.lanceindexer.spark.internal.task.ScalaCollections.list;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.spark.sql.catalyst.expressions.BinaryComparison;
import org.apache.spark.sql.catalyst.expressions.Cast;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GetJsonObject;
import org.apache.spark.sql.catalyst.expressions.GetStructField;
import org.apache.spark.sql.catalyst.expressions.In;
import org.apache.spark.sql.catalyst.expressions.InSet;
import org.apache.spark.sql.catalyst.expressions.JsonToStructs;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.objects.StaticInvoke;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;

/** Finds comparisons of a top-level key of a column of JSON. See {@code read/json.rs}. */
final class JsonPredicates {
  private static final Map<String, String> MIRRORED =
      Map.of("=", "=", "<", ">", "<=", ">=", ">", "<", ">=", "<=");

  /** Spark's casts to these keep the order of values. It rounds to a decimal or a 32-bit float. */
  private static final Set<DataType> TYPES =
      Set.of(
          DataTypes.StringType,
          DataTypes.BooleanType,
          DataTypes.ByteType,
          DataTypes.ShortType,
          DataTypes.IntegerType,
          DataTypes.LongType,
          DataTypes.DoubleType);

  private static final Pattern KEY =
      Pattern.compile("\\$(?:\\.(\\w+)|\\['(\\w+)'\\])", Pattern.UNICODE_CHARACTER_CLASS);

  private final List<String> column;
  private final String key;

  private JsonPredicates(List<String> column, String key) {
    this.column = column;
    this.key = key;
  }

  static Optional<Object> test(Expression condition) {
    if (condition instanceof BinaryComparison) {
      BinaryComparison test = (BinaryComparison) condition;
      String mirrored = MIRRORED.get(test.symbol());
      return mirrored == null
          ? Optional.empty()
          : compare(test.left(), test.symbol(), test.right())
              .or(() -> compare(test.right(), mirrored, test.left()));
    }
    if (condition instanceof In) {
      return isIn(((In) condition).value(), list(((In) condition).list()));
    }
    if (condition instanceof InSet) {
      InSet test = (InSet) condition;
      List<Expression> values = new ArrayList<>();
      list(test.hset()).forEach(value -> values.add(new Literal(value, test.child().dataType())));
      return isIn(test.child(), values);
    }
    return compare(condition, "=", new Literal(true, DataTypes.BooleanType));
  }

  private static Optional<Object> isIn(Expression subject, List<Expression> values) {
    return Predicates.balanced("or", values, value -> compare(subject, "=", value));
  }

  private static Optional<Object> compare(Expression subject, String operator, Expression literal) {
    DataType type = subject.dataType();
    if (!(literal instanceof Literal && TYPES.contains(type) && type.equals(literal.dataType()))) {
      return Optional.empty();
    }
    String how = Predicates.comparison(operator).orElseThrow();
    return valueOf(subject)
        .flatMap(
            found ->
                Predicates.value(((Literal) literal).value(), type)
                    .map(value -> tagged("json", found.column, found.key, how, value)));
  }

  /** What a function took from the documents, perhaps cast from a string or a variant. */
  private static Optional<JsonPredicates> valueOf(Expression subject) {
    Expression taken = subject;
    if (subject instanceof Cast) {
      taken = ((Cast) subject).child();
      if (!Set.of("string", "variant").contains(taken.dataType().typeName())) {
        return Optional.empty();
      }
    }
    List<Expression> arguments = list(taken.children());
    if (taken instanceof GetJsonObject) {
      return atPath(arguments.get(0), arguments.get(1));
    }
    if (taken instanceof GetStructField && arguments.get(0) instanceof JsonToStructs) {
      JsonToStructs parse = (JsonToStructs) arguments.get(0);
      String key = Catalyst.nameOf((GetStructField) taken);
      return Catalyst.column(parse.child())
          .filter(column -> parse.options().isEmpty())
          .map(column -> new JsonPredicates(column, key));
    }
    // Spark 3.5 lacks the class.
    if (taken.nodeName().equals("VariantGet")
        && arguments.get(0) instanceof StaticInvoke
        && ((StaticInvoke) arguments.get(0)).functionName().equals("parseJson")) {
      return atPath(arguments.get(0).children().head(), arguments.get(1));
    }
    return Optional.empty();
  }

  private static Optional<JsonPredicates> atPath(Expression documents, Expression path) {
    return CatalystPredicates.text(path)
        .map(text -> KEY.matcher(text.toString()))
        .filter(Matcher::matches)
        .map(found -> found.group(found.group(1) == null ? 2 : 1))
        .flatMap(key -> Catalyst.column(documents).map(names -> new JsonPredicates(names, key)));
  }
}
