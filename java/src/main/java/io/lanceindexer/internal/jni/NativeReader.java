package io.lanceindexer.internal.jni;

import java.io.IOException;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;

/**
 * A C stream from Rust, with typed exceptions. Arrow's own reader follows a dangling pointer when
 * it is used after or during its close, so this one refuses or waits.
 */
final class NativeReader extends ForwardingReader {
  private final NativeHandle scan;
  private final Allowance allowance;
  private boolean closed;

  NativeReader(
      BufferAllocator allocator, ArrowReader source, NativeHandle scan, Allowance allowance) {
    super(allocator, source);
    this.scan = scan;
    this.allowance = allowance;
  }

  @Override
  public synchronized VectorSchemaRoot getVectorSchemaRoot() throws IOException {
    requireOpen();
    return source.getVectorSchemaRoot();
  }

  @Override
  public synchronized boolean loadNextBatch() throws IOException {
    requireOpen();
    allowance.spend(
        () -> {
          Native.awaitBatch(scan.id());
          return scan;
        });
    return source.loadNextBatch();
  }

  @Override
  protected void closeReadSource() throws IOException {
    // This cancels a running read, which gives up the lock.
    scan.close();
    synchronized (this) {
      if (!closed) {
        closed = true;
        source.close();
      }
    }
  }

  private void requireOpen() {
    if (closed) {
      throw new IllegalStateException("the reader is closed");
    }
  }
}
