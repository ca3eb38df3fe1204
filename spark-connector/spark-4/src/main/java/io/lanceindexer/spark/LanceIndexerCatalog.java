package io.lanceindexer.spark;

import io.lanceindexer.spark.internal.sql.Procedure;
import io.lanceindexer.spark.internal.table.TableName;
import org.apache.spark.sql.connector.catalog.Identifier;
import org.apache.spark.sql.connector.catalog.ProcedureCatalog;
import org.apache.spark.sql.connector.catalog.procedures.UnboundProcedure;

/**
 * Serves reads, {@code CREATE INDEX}, {@code DROP INDEX} and {@code CALL} on Lance tables, which it
 * finds by their location or in a Lance namespace.
 *
 * <pre>{@code
 * spark.sql.catalog.lake = io.lanceindexer.spark.LanceIndexerCatalog
 * CALL lake.system.refresh_index('s3://bucket/events.lance', 'by_id')
 * }</pre>
 */
public final class LanceIndexerCatalog extends IndexCatalog implements ProcedureCatalog {
  /** Spark calls this. */
  public LanceIndexerCatalog() {}

  @Override
  public UnboundProcedure loadProcedure(Identifier wanted) {
    return new CatalogProcedure(
        new IndexProcedures(name()).find(TableName.of(name(), wanted).parts()));
  }

  /** Serves {@code SHOW PROCEDURES}, which Spark has from 4.1 on. */
  public Identifier[] listProcedures(String[] namespace) {
    String parent = String.join(".", namespace);
    return new IndexProcedures(name())
        .all().stream()
            .filter(procedure -> parent.isEmpty() || parent.equalsIgnoreCase(Procedure.NAMESPACE))
            .map(procedure -> Identifier.of(new String[] {Procedure.NAMESPACE}, procedure.name()))
            .toArray(Identifier[]::new);
  }
}
