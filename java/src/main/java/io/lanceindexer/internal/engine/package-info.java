/** Drives jobs, whose rounds and results are bytes, on any engine. Not public API. */
package io.lanceindexer.internal.engine;
