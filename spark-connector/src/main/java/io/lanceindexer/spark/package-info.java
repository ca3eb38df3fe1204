/**
 * Builds Lance indexes on a Spark cluster: in SQL through {@code LanceIndexerCatalog}, or in code
 * through {@link io.lanceindexer.spark.IndexActions}.
 */
@NullMarked
package io.lanceindexer.spark;

import org.jspecify.annotations.NullMarked;
