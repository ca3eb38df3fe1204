/** The boundary to the native library. Not public API. */
package io.lanceindexer.internal.jni;
