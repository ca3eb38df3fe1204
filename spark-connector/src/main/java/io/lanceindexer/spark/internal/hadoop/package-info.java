/** Translates the settings of Hadoop's connectors into Lance's storage options. */
@NullMarked
package io.lanceindexer.spark.internal.hadoop;

import org.jspecify.annotations.NullMarked;
