/** Programs for the tests and the benchmark of the packaged jars. */
package io.lanceindexer.flink.jobs;
