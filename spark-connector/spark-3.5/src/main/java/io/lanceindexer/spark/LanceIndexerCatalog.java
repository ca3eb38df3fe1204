package io.lanceindexer.spark;

/**
 * Serves {@code CREATE INDEX} and {@code DROP INDEX} on Lance tables, named by their location.
 *
 * <pre>{@code
 * spark.sql.catalog.lake = io.lanceindexer.spark.LanceIndexerCatalog
 * DROP INDEX by_id ON lake.`s3://bucket/events.lance`
 * }</pre>
 */
public final class LanceIndexerCatalog extends PathCatalog {
  /** Spark calls this. */
  public LanceIndexerCatalog() {}
}
