/** Scans, lookup joins and vector searches of a table. Not public API. */
package io.lanceindexer.flink.internal.source;
