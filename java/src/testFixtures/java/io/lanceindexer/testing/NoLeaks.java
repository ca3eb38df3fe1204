package io.lanceindexer.testing;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.lanceindexer.internal.NativeHandle;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.BeforeEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;

/** Fails a test that leaves a native handle open. */
public final class NoLeaks implements BeforeEachCallback, AfterEachCallback {
  private int before;

  @Override
  public void beforeEach(ExtensionContext context) {
    before = NativeHandle.liveCount();
  }

  @Override
  public void afterEach(ExtensionContext context) {
    assertEquals(before, NativeHandle.liveCount(), "open native handles");
  }
}
