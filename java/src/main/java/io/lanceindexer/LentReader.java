package io.lanceindexer;

import java.io.IOException;
import java.io.UncheckedIOException;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.jspecify.annotations.Nullable;

/**
 * A caller's reader, for export. A C stream closes its reader and reduces exceptions to text, so
 * this leaves the reader open and keeps what it threw.
 */
final class LentReader extends ForwardingReader {
  private @Nullable Throwable failure;

  LentReader(BufferAllocator allocator, ArrowReader source) {
    super(allocator, source);
  }

  @Override
  public boolean loadNextBatch() throws IOException {
    try {
      return source.loadNextBatch();
    } catch (Throwable e) {
      failure = e;
      throw e;
    }
  }

  @Override
  protected void closeReadSource() {}

  void rethrowFailure() {
    if (failure instanceof IOException) {
      throw new UncheckedIOException((IOException) failure);
    }
    if (failure != null) {
      LentReader.<RuntimeException>throwAsIs(failure);
    }
  }

  /** Readers written in Scala throw checked exceptions that they do not declare. */
  @SuppressWarnings("unchecked")
  private static <T extends Throwable> void throwAsIs(Throwable failure) throws T {
    throw (T) failure;
  }
}
