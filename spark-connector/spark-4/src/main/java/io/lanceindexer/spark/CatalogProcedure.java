package io.lanceindexer.spark;

import io.lanceindexer.spark.internal.sql.Arguments;
import io.lanceindexer.spark.internal.sql.Parameter;
import io.lanceindexer.spark.internal.sql.Procedure;
import java.util.Iterator;
import java.util.List;
import org.apache.spark.sql.catalyst.CatalystTypeConverters;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.catalog.procedures.BoundProcedure;
import org.apache.spark.sql.connector.catalog.procedures.ProcedureParameter;
import org.apache.spark.sql.connector.catalog.procedures.UnboundProcedure;
import org.apache.spark.sql.connector.read.LocalScan;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.types.StructType;

/** A procedure as Spark 4's own {@code CALL} takes it. */
final class CatalogProcedure implements UnboundProcedure, BoundProcedure {
  private final Procedure procedure;

  CatalogProcedure(Procedure procedure) {
    this.procedure = procedure;
  }

  @Override
  public String name() {
    return procedure.name();
  }

  @Override
  public String description() {
    return procedure.description();
  }

  @Override
  public BoundProcedure bind(StructType arguments) {
    return this;
  }

  @Override
  public ProcedureParameter[] parameters() {
    return procedure.parameters().stream()
        .map(CatalogProcedure::declare)
        .toArray(ProcedureParameter[]::new);
  }

  private static ProcedureParameter declare(Parameter parameter) {
    ProcedureParameter.Builder declared =
        ProcedureParameter.in(parameter.name(), parameter.type()).comment(parameter.comment());
    parameter.defaultSql().ifPresent(declared::defaultValue);
    return declared.build();
  }

  @Override
  public boolean isDeterministic() {
    return false;
  }

  @Override
  public Iterator<Scan> call(InternalRow arguments) {
    InternalRow[] rows =
        procedure.call(Arguments.of(name(), procedure.parameters(), arguments)).stream()
            .map(CatalystTypeConverters.createToCatalystConverter(procedure.result())::apply)
            .toArray(InternalRow[]::new);
    Scan scan =
        new LocalScan() {
          @Override
          public InternalRow[] rows() {
            return rows;
          }

          @Override
          public StructType readSchema() {
            return procedure.result();
          }
        };
    return List.of(scan).iterator();
  }
}
