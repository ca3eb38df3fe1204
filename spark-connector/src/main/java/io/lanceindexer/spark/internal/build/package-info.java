/** Runs the stages of a build as Spark jobs. */
@NullMarked
package io.lanceindexer.spark.internal.build;

import org.jspecify.annotations.NullMarked;
