/** Keeps a sink's indexes current after its commits. Not public API. */
package io.lanceindexer.flink.internal.upkeep;
