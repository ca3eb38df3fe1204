/** An exactly-once Lance sink that keeps indexes current, and index builds as batch jobs. */
package io.lanceindexer.flink;
