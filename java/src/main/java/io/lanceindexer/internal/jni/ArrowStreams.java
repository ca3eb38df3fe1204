package io.lanceindexer.internal.jni;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.channels.Channels;
import java.util.function.LongUnaryOperator;
import org.apache.arrow.c.ArrowArrayStream;
import org.apache.arrow.c.Data;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.ipc.ReadChannel;
import org.apache.arrow.vector.ipc.message.MessageSerializer;
import org.apache.arrow.vector.types.pojo.Schema;

/** Takes Arrow data from Rust. It stands apart, so that the other stages load no Arrow class. */
public final class ArrowStreams {
  private ArrowStreams() {}

  public static Schema readSchema(byte[] ipc) {
    try (ReadChannel in = new ReadChannel(Channels.newChannel(new ByteArrayInputStream(ipc)))) {
      return MessageSerializer.deserializeSchema(in);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** Imports a stream. {@code export} writes it to an address, and returns its handle's id. */
  public static ArrowReader read(BufferAllocator allocator, LongUnaryOperator export) {
    return read(allocator, Allowance.unlimited(), export);
  }

  /** As {@link #read(BufferAllocator, LongUnaryOperator)}, with a limit on all waits together. */
  static ArrowReader read(
      BufferAllocator allocator, Allowance allowance, LongUnaryOperator export) {
    requireBufferAccess();
    try (ArrowArrayStream stream = ArrowArrayStream.allocateNew(allocator)) {
      NativeHandle scan =
          allowance.spend(() -> new NativeHandle(() -> export.applyAsLong(stream.memoryAddress())));
      try {
        return new NativeReader(
            allocator, Data.importArrayStream(allocator, stream), scan, allowance);
      } catch (RuntimeException | Error e) {
        scan.close();
        throw e;
      }
    }
  }

  /** Refuses a JVM in which Arrow cannot reach its buffers, and names the option. */
  public static void requireBufferAccess() {
    Module arrow = BufferAllocator.class.getModule();
    if (Runtime.version().feature() >= 16 && !Object.class.getModule().isOpen("java.nio", arrow)) {
      throw NativeLibrary.failure(
          "Arrow needs the JVM option --add-opens=java.base/java.nio="
              + (arrow.isNamed() ? arrow.getName() : "ALL-UNNAMED"));
    }
  }
}
