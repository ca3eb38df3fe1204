/** Turns Flink's rows into Arrow batches. Not public API. */
package io.lanceindexer.flink.internal.rows;
