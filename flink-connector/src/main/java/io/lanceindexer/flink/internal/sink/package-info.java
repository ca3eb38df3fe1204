/** Writes and commits rows. Not public API. */
package io.lanceindexer.flink.internal.sink;
