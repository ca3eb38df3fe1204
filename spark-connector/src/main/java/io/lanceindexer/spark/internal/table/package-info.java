/** A table's settings in a session, and how the driver and the tasks open it. */
@NullMarked
package io.lanceindexer.spark.internal.table;

import org.jspecify.annotations.NullMarked;
