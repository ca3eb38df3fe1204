/** Turns the settings of Flink's file systems into Lance's storage options. Not public API. */
package io.lanceindexer.flink.internal.storage;
