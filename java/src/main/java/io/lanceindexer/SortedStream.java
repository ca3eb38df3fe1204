package io.lanceindexer;

import io.lanceindexer.internal.jni.ArrowStreams;
import io.lanceindexer.internal.jni.Native;
import io.lanceindexer.internal.jni.NativeTable;
import java.io.IOException;
import java.io.UncheckedIOException;
import org.apache.arrow.c.ArrowArrayStream;
import org.apache.arrow.c.Data;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;

/** Lends the rows that an engine sorted to a build, as an Arrow C stream. */
final class SortedStream {
  private SortedStream() {}

  static byte[] build(NativeTable table, Plan plan, int partition, ArrowReader sorted) {
    ArrowStreams.requireBufferAccess();
    BufferAllocator allocator = allocatorOf(sorted);
    LentReader lent = new LentReader(allocator, sorted);
    try (ArrowArrayStream stream = ArrowArrayStream.allocateNew(allocator)) {
      Data.exportArrayStream(allocator, lent, stream);
      try {
        return Native.buildFromStream(table.id(), plan.bytes, partition, stream.memoryAddress());
      } finally {
        stream.release();
      }
    } catch (LanceIndexerException e) {
      lent.rethrowFailure();
      throw e;
    }
  }

  /** Arrow exports buffers only through an allocator that shares their root. */
  private static BufferAllocator allocatorOf(ArrowReader reader) {
    try {
      VectorSchemaRoot root = reader.getVectorSchemaRoot();
      if (root.getFieldVectors().isEmpty()) {
        throw new InvalidInputException(
            "the sorted stream has no columns: it needs keys and row addresses");
      }
      return root.getVector(0).getAllocator();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
