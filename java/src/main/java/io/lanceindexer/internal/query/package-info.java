/** Reads and joins, for the connectors of SQL engines. Not public API. */
package io.lanceindexer.internal.query;
