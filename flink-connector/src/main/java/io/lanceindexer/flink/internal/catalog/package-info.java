/** The SQL catalog and its procedures. Their options are public API, and their classes are not. */
package io.lanceindexer.flink.internal.catalog;
