package io.lanceindexer;

import io.lanceindexer.internal.NativeHandle;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.channels.Channels;
import java.util.function.LongUnaryOperator;
import org.apache.arrow.c.ArrowArrayStream;
import org.apache.arrow.c.Data;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.ipc.ReadChannel;
import org.apache.arrow.vector.ipc.message.MessageSerializer;
import org.apache.arrow.vector.types.pojo.Schema;

/**
 * Passes Arrow C streams to and from Rust. It stands apart from the builder, so that the other
 * stages load no Arrow class.
 */
final class ArrowStreams {
  private ArrowStreams() {}

  static Schema readSchema(byte[] ipc) {
    try (ReadChannel in = new ReadChannel(Channels.newChannel(new ByteArrayInputStream(ipc)))) {
      return MessageSerializer.deserializeSchema(in);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  static ArrowReader scanKeys(NativeHandle table, Plan plan, int split, BufferAllocator allocator) {
    return read(allocator, stream -> Native.scanKeys(table.id(), plan.bytes, split, stream));
  }

  /** Imports a stream. {@code export} writes it to an address, and returns its handle's id. */
  static ArrowReader read(BufferAllocator allocator, LongUnaryOperator export) {
    requireBufferAccess();
    try (ArrowArrayStream stream = ArrowArrayStream.allocateNew(allocator)) {
      NativeHandle scan = new NativeHandle(() -> export.applyAsLong(stream.memoryAddress()));
      try {
        return new NativeReader(allocator, Data.importArrayStream(allocator, stream), scan);
      } catch (RuntimeException | Error e) {
        scan.close();
        throw e;
      }
    }
  }

  static byte[] build(NativeHandle table, Plan plan, int partition, ArrowReader sorted) {
    requireBufferAccess();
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

  private static void requireBufferAccess() {
    Module arrow = BufferAllocator.class.getModule();
    if (Runtime.version().feature() >= 16 && !Object.class.getModule().isOpen("java.nio", arrow)) {
      throw new LanceIndexerException(
          "Arrow needs the JVM option --add-opens=java.base/java.nio="
              + (arrow.isNamed() ? arrow.getName() : "ALL-UNNAMED"));
    }
  }
}
