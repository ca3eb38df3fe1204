/** Runs the stages of a build as batch jobs. Not public API. */
package io.lanceindexer.flink.internal.batch;
