package io.lanceindexer.spark.internal.sql;

import java.util.List;
import java.util.function.Function;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.types.StructType;

/** What {@code CALL} runs, on either Spark line. It has fixed parameters, and gives a few rows. */
public final class Procedure {
  /** The namespace that holds the procedures of each catalog. */
  public static final String NAMESPACE = "system";

  private final String name;
  private final String description;
  private final List<Parameter> parameters;
  private final StructType result;
  private final Function<Arguments, List<Row>> body;

  public Procedure(
      String name,
      String description,
      List<Parameter> parameters,
      String result,
      Function<Arguments, List<Row>> body) {
    this.name = name;
    this.description = description;
    this.parameters = parameters;
    this.result = StructType.fromDDL(result);
    this.body = body;
  }

  public String name() {
    return name;
  }

  public String description() {
    return description;
  }

  public List<Parameter> parameters() {
    return parameters;
  }

  public StructType result() {
    return result;
  }

  public List<Row> call(Arguments arguments) {
    return body.apply(arguments);
  }
}
