/** Reads a table's rows, with filters pushed to its indexes. */
@NullMarked
package io.lanceindexer.spark.internal.read;

import org.jspecify.annotations.NullMarked;
