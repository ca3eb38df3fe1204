package io.lanceindexer.spark.internal.sql;

import io.lanceindexer.InternalException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.Parameter;
import java.util.Arrays;
import java.util.Optional;
import java.util.function.Function;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.SparkSessionExtensions;
import org.apache.spark.sql.catalyst.parser.ParseException;
import org.apache.spark.sql.catalyst.parser.ParserInterface;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.codehaus.commons.compiler.CompileException;
import org.codehaus.janino.ClassBodyEvaluator;

/**
 * Puts a statement before the session's parser, which gets all else unchanged.
 *
 * <p>Spark 4's minor releases add methods to the parser's interface, and one that is not forwarded
 * drops a query's parameters. So the class is compiled for the running Spark. A {@code Proxy} would
 * wrap the exceptions that Scala does not declare.
 */
public final class StatementParser {
  /** A statement that Spark lacks. */
  @FunctionalInterface
  public interface Statement {
    /**
     * Empty if the text is another statement, or is about another connector's catalog.
     *
     * @param sql without the comments that it began with
     */
    Optional<LogicalPlan> parse(SparkSession spark, ParserInterface next, String sql)
        throws ParseException;
  }

  private static final Pattern BLANK = Pattern.compile("(?s)\\G(?:\\s+|--[^\\n]*|/\\*.*?\\*/)");
  private static final Class<?> FORWARDER = compile();

  private StatementParser() {}

  public static void inject(SparkSessionExtensions extensions, Statement statement) {
    extensions.injectParser(
        (spark, next) -> forwarder(next, sql -> parse(statement, spark, next, sql)));
  }

  private static Optional<LogicalPlan> parse(
      Statement statement, SparkSession spark, ParserInterface next, String sql) {
    int start = 0;
    for (Matcher blank = BLANK.matcher(sql); blank.find(); ) {
      start = blank.end();
    }
    try {
      return statement.parse(spark, next, sql.substring(start));
    } catch (ParseException e) {
      return StatementParser.<RuntimeException>rethrow(e);
    }
  }

  @SuppressWarnings("unchecked")
  private static <E extends Exception> Optional<LogicalPlan> rethrow(Exception e) throws E {
    throw (E) e;
  }

  private static ParserInterface forwarder(
      ParserInterface next, Function<String, Optional<LogicalPlan>> own) {
    try {
      Object parser = FORWARDER.getConstructor().newInstance();
      FORWARDER.getField("next").set(parser, next);
      FORWARDER.getField("own").set(parser, own);
      return (ParserInterface) parser;
    } catch (ReflectiveOperationException e) {
      throw new InternalException("cannot extend Spark's parser: " + e);
    }
  }

  private static Class<?> compile() {
    StringBuilder body = new StringBuilder("public java.util.function.Function own;");
    body.append("public ").append(ParserInterface.class.getName()).append(" next;");
    Arrays.stream(ParserInterface.class.getMethods())
        .filter(method -> !Modifier.isStatic(method.getModifiers()))
        .forEach(method -> body.append(forward(method)));
    ClassBodyEvaluator compiler = new ClassBodyEvaluator();
    compiler.setParentClassLoader(ParserInterface.class.getClassLoader());
    compiler.setImplementedInterfaces(new Class<?>[] {ParserInterface.class});
    try {
      compiler.cook(body.toString());
    } catch (CompileException e) {
      throw new InternalException("cannot extend Spark's parser: " + e);
    }
    return compiler.getClazz();
  }

  private static String forward(Method method) {
    Parameter[] parameters = method.getParameters();
    String result = method.getReturnType().getName();
    String ownPlan =
        method.getName().startsWith("parsePlan")
            ? String.format(
                "java.util.Optional found = (java.util.Optional) own.apply(%s);"
                    + " if (found.isPresent()) return (%s) found.get();",
                parameters[0].getName(), result)
            : "";
    Class<?>[] thrown = method.getExceptionTypes();
    return String.format(
        "public %s %s(%s) %s%s { %s return next.%s(%s); }",
        result,
        method.getName(),
        commas(Stream.of(parameters).map(p -> p.getType().getName() + " " + p.getName())),
        thrown.length == 0 ? "" : "throws ",
        commas(Stream.of(thrown).map(Class::getName)),
        ownPlan,
        method.getName(),
        commas(Stream.of(parameters).map(Parameter::getName)));
  }

  private static String commas(Stream<String> items) {
    return items.collect(Collectors.joining(", "));
  }
}
