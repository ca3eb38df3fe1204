package io.lanceindexer.spark.internal.sql;

import java.util.List;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.types.DataTypeUtils;
import org.apache.spark.sql.execution.command.RunnableCommand;
import scala.Enumeration;
import scala.collection.IndexedSeq;
import scala.collection.JavaConverters;
import scala.collection.Seq;

/**
 * A call of a procedure in a plan. It is a command, so that Spark runs it at once and only once,
 * also for a Connect client. The rest is what Scala would write for a case class.
 */
public final class CallCommand extends LogicalPlan implements RunnableCommand {
  private final Procedure procedure;
  private final Arguments arguments;
  private final Seq<Attribute> output;

  /** Spark copies a node through the constructor that takes its product's elements. */
  public CallCommand(Procedure procedure, Arguments arguments, Seq<Attribute> output) {
    this.procedure = procedure;
    this.arguments = arguments;
    this.output = output;
  }

  public static CallCommand of(Procedure procedure, Arguments arguments) {
    List<Attribute> columns =
        List.copyOf(JavaConverters.seqAsJavaList(DataTypeUtils.toAttributes(procedure.result())));
    return new CallCommand(procedure, arguments, seq(columns));
  }

  private static <T> Seq<T> seq(List<T> items) {
    return JavaConverters.asScalaBuffer(items).toList();
  }

  @Override
  public Seq<Row> run(SparkSession spark) {
    return seq(procedure.call(arguments));
  }

  @Override
  public Seq<Attribute> output() {
    return output;
  }

  @Override
  public String argString(int maxFields) {
    return procedure.name();
  }

  @Override
  public Seq<LogicalPlan> children() {
    return seq(List.of());
  }

  @Override
  public LogicalPlan withNewChildrenInternal(IndexedSeq<LogicalPlan> children) {
    return this;
  }

  @Override
  public int productArity() {
    return 3;
  }

  @Override
  public Object productElement(int position) {
    return List.of(procedure, arguments, output).get(position);
  }

  @Override
  public boolean canEqual(Object other) {
    return other instanceof CallCommand;
  }

  @Override
  public void org$apache$spark$sql$catalyst$plans$logical$Command$_setter_$nodePatterns_$eq(
      Seq<Enumeration.Value> patterns) {}
}
