/** Arrow's schemas and batches as Spark's. */
@NullMarked
package io.lanceindexer.spark.internal.arrow;

import org.jspecify.annotations.NullMarked;
