package io.lanceindexer.spark;

import io.lanceindexer.InvalidInputException;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.catalyst.CatalystTypeConverters;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.util.MapData;
import org.apache.spark.sql.connector.catalog.procedures.BoundProcedure;
import org.apache.spark.sql.connector.catalog.procedures.ProcedureParameter;
import org.apache.spark.sql.connector.catalog.procedures.UnboundProcedure;
import org.apache.spark.sql.connector.read.LocalScan;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.types.StructType;

/** A procedure with fixed parameters, which returns a few rows. */
final class IndexProcedure implements UnboundProcedure, BoundProcedure {
  private final String name;
  private final String description;
  private final List<ProcedureParameter> parameters;
  private final StructType result;
  private final Function<InternalRow, List<Row>> body;

  IndexProcedure(
      String name,
      String description,
      List<ProcedureParameter> parameters,
      StructType result,
      Function<InternalRow, List<Row>> body) {
    this.name = name;
    this.description = description;
    this.parameters = parameters;
    this.result = result;
    this.body = body;
  }

  /** Reads an argument of the type {@code MAP<STRING, STRING>}. */
  static Map<String, String> options(MapData argument) {
    Map<String, String> options = new HashMap<>();
    for (int i = 0; i < argument.numElements(); i++) {
      String option = argument.keyArray().getUTF8String(i).toString();
      if (argument.valueArray().isNullAt(i)) {
        throw new InvalidInputException("option " + option + " cannot be NULL");
      }
      options.put(option, argument.valueArray().getUTF8String(i).toString());
    }
    return options;
  }

  @Override
  public String name() {
    return name;
  }

  @Override
  public String description() {
    return description;
  }

  @Override
  public BoundProcedure bind(StructType arguments) {
    return this;
  }

  @Override
  public ProcedureParameter[] parameters() {
    return parameters.toArray(ProcedureParameter[]::new);
  }

  @Override
  public boolean isDeterministic() {
    return false;
  }

  @Override
  public Iterator<Scan> call(InternalRow arguments) {
    for (int i = 0; i < parameters.size(); i++) {
      if (arguments.isNullAt(i)) {
        throw new InvalidInputException(name + ": " + parameters.get(i).name() + " cannot be NULL");
      }
    }
    InternalRow[] rows =
        body.apply(arguments).stream()
            .map(CatalystTypeConverters.createToCatalystConverter(result)::apply)
            .toArray(InternalRow[]::new);
    Scan scan =
        new LocalScan() {
          @Override
          public InternalRow[] rows() {
            return rows;
          }

          @Override
          public StructType readSchema() {
            return result;
          }
        };
    return List.of(scan).iterator();
  }
}
