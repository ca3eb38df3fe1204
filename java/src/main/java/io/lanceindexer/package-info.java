/**
 * Builds Lance indexes on a thread pool, or stage by stage on any engine. Start at {@link
 * io.lanceindexer.DistributedIndexBuilder}.
 */
@NullMarked
package io.lanceindexer;

import org.jspecify.annotations.NullMarked;
