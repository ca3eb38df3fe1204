/** What every feature needs of Spark's scheduler: cores, named jobs and the inputs of tasks. */
@NullMarked
package io.lanceindexer.spark.internal.task;

import org.jspecify.annotations.NullMarked;
