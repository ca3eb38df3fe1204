/** Public only so that Spark can load it by name. It may change in any release. */
@NullMarked
package io.lanceindexer.spark.internal;

import org.jspecify.annotations.NullMarked;
