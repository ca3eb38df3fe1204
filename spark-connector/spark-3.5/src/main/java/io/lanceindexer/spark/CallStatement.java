package io.lanceindexer.spark;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.spark.internal.sql.Arguments;
import io.lanceindexer.spark.internal.sql.CallCommand;
import io.lanceindexer.spark.internal.sql.Procedure;
import io.lanceindexer.spark.internal.sql.StatementParser;
import io.lanceindexer.spark.internal.sql.TableFunctions;
import io.lanceindexer.spark.internal.table.TableName;
import io.lanceindexer.spark.internal.task.ScalaCollections;
import java.util.List;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.SparkSessionExtensions;
import org.apache.spark.sql.catalyst.analysis.UnresolvedTableValuedFunction;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.parser.ParseException;
import org.apache.spark.sql.catalyst.parser.ParserInterface;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.types.DataTypes;
import scala.collection.JavaConverters;

/**
 * {@code CALL}, which Spark 3.5 lacks. It passes for a table function, so that Spark parses its
 * arguments, binds their markers and resolves them.
 */
final class CallStatement {
  private static final String FUNCTION = "lance_indexer_call";
  private static final Pattern START = Pattern.compile("(?i)CALL\\b((?:`[^`]*+`|[^`(]++)++)\\(");

  private CallStatement() {}

  static void inject(SparkSessionExtensions extensions) {
    StatementParser.inject(extensions, CallStatement::parse);
    TableFunctions.inject(extensions, FUNCTION, "Serves CALL.", CallStatement::resolve);
  }

  private static Optional<LogicalPlan> parse(SparkSession spark, ParserInterface next, String sql)
      throws ParseException {
    Matcher start = START.matcher(sql);
    if (!start.lookingAt()) {
      return Optional.empty();
    }
    List<String> written = ScalaCollections.list(next.parseMultipartIdentifier(start.group(1)));
    TableName procedure = TableName.find(spark, written).orElse(null);
    if (procedure == null) {
      return Optional.empty();
    }
    LogicalPlan query =
        next.parsePlan("SELECT * FROM " + FUNCTION + "(" + sql.substring(start.end()));
    LogicalPlan from = query instanceof Project ? ((Project) query).child() : query;
    if (!(from instanceof UnresolvedTableValuedFunction)) {
      throw new InvalidInputException("nothing may follow the arguments of CALL " + procedure);
    }
    UnresolvedTableValuedFunction call = (UnresolvedTableValuedFunction) from;
    List<Expression> arguments = ScalaCollections.list(call.functionArgs());
    arguments.add(0, Literal.create(procedure.toString(), DataTypes.StringType));
    return Optional.of(call.copy(call.name(), JavaConverters.asScalaBuffer(arguments).toList()));
  }

  /** The first argument is the procedure's whole name. */
  private static LogicalPlan resolve(List<Expression> given) {
    TableName name = TableName.parse(SparkSession.active(), given.get(0).eval(null).toString());
    Procedure procedure = new IndexProcedures(name.catalog()).find(name.parts());
    List<Expression> arguments = given.subList(1, given.size());
    return CallCommand.of(
        procedure, Arguments.bind(procedure.name(), procedure.parameters(), arguments));
  }
}
