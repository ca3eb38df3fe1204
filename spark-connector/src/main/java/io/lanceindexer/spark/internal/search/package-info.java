/** Full-text and vector searches, and the nearest-neighbour join. */
@NullMarked
package io.lanceindexer.spark.internal.search;

import org.jspecify.annotations.NullMarked;
