package io.lanceindexer.spark;

import io.lanceindexer.InvalidInputException;
import java.util.Arrays;
import java.util.List;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.ProcedureCatalog;
import org.apache.spark.sql.connector.catalog.procedures.UnboundProcedure;

/**
 * Serves {@code CREATE INDEX}, {@code DROP INDEX} and {@code CALL} on Lance tables, named by their
 * location.
 *
 * <pre>{@code
 * spark.sql.catalog.lake = io.lanceindexer.spark.LanceIndexerCatalog
 * CALL lake.system.refresh_index('s3://bucket/events.lance', 'by_id')
 * }</pre>
 */
public final class LanceIndexerCatalog extends PathCatalog implements ProcedureCatalog {
  private static final String[] NAMESPACE = {"system"};

  private final List<IndexProcedure> procedures = IndexProcedures.all(this::actionsOn);

  /** Spark calls this. */
  public LanceIndexerCatalog() {}

  @Override
  public UnboundProcedure loadProcedure(Identifier wanted) {
    for (IndexProcedure procedure : procedures) {
      if (isSystem(wanted.namespace()) && procedure.name().equalsIgnoreCase(wanted.name())) {
        return procedure;
      }
    }
    throw new InvalidInputException(
        "no procedure " + wanted + ". There are " + Arrays.toString(listProcedures(NAMESPACE)));
  }

  /** Serves {@code SHOW PROCEDURES}, which Spark has from 4.1 on. */
  public Identifier[] listProcedures(String[] namespace) {
    return procedures.stream()
        .filter(procedure -> namespace.length == 0 || isSystem(namespace))
        .map(procedure -> Identifier.of(NAMESPACE, procedure.name()))
        .toArray(Identifier[]::new);
  }

  private static boolean isSystem(String[] namespace) {
    return namespace.length == 1 && namespace[0].equalsIgnoreCase(NAMESPACE[0]);
  }
}
