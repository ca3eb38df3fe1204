/** The JVM side of the benchmark. */
@NullMarked
package io.lanceindexer.bench;

import org.jspecify.annotations.NullMarked;
