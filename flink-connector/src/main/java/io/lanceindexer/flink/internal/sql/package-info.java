/** The SQL connector. Its options are public API, and its classes are not. */
package io.lanceindexer.flink.internal.sql;
