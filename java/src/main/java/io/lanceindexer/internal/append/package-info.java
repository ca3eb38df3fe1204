/** Appends rows exactly once, for a streaming sink. Not public API. */
package io.lanceindexer.internal.append;
