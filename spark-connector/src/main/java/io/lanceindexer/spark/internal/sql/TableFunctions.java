package io.lanceindexer.spark.internal.sql;

import io.lanceindexer.spark.internal.task.ScalaCollections;
import java.util.List;
import java.util.function.Function;
import org.apache.spark.sql.SparkSessionExtensions;
import org.apache.spark.sql.catalyst.FunctionIdentifier;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.ExpressionInfo;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import scala.Tuple3;

/** Adds functions that stand after {@code FROM}. */
public final class TableFunctions {
  private TableFunctions() {}

  /** The analyzer calls {@code plan} once it has resolved the arguments. */
  public static void inject(
      SparkSessionExtensions extensions,
      String name,
      String usage,
      Function<List<Expression>, LogicalPlan> plan) {
    ExpressionInfo info =
        new ExpressionInfo(
            TableFunctions.class.getName(), null, name, usage, "", "", "", "", "", "", "");
    extensions.injectTableFunction(
        new Tuple3<>(
            new FunctionIdentifier(name), info, given -> plan.apply(ScalaCollections.list(given))));
  }
}
