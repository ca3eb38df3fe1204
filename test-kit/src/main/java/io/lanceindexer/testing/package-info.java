/** Temporary Lance tables, a check for leaked handles, and assertions on indexes, for JUnit 5. */
@NullMarked
package io.lanceindexer.testing;

import org.jspecify.annotations.NullMarked;
