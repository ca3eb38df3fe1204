package io.lanceindexer.spark;

/**
 * Serves reads, {@code CREATE INDEX} and {@code DROP INDEX} on Lance tables, which it finds by
 * their location or in a Lance namespace.
 *
 * <pre>{@code
 * spark.sql.catalog.lake = io.lanceindexer.spark.LanceIndexerCatalog
 * DROP INDEX by_id ON lake.`s3://bucket/events.lance`
 * }</pre>
 */
public final class LanceIndexerCatalog extends IndexCatalog {
  /** Spark calls this. */
  public LanceIndexerCatalog() {}
}
