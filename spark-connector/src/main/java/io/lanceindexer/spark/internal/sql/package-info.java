/** How procedures, table functions and statements plug into Spark's parser and analyzer. */
@NullMarked
package io.lanceindexer.spark.internal.sql;

import org.jspecify.annotations.NullMarked;
