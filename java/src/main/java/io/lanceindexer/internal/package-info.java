/** What this project's connectors share. Any release may change it. */
@NullMarked
package io.lanceindexer.internal;

import org.jspecify.annotations.NullMarked;
