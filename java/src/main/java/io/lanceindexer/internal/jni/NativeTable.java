package io.lanceindexer.internal.jni;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.grack.nanojson.JsonObject;
import java.nio.DoubleBuffer;
import java.util.Arrays;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.jspecify.annotations.Nullable;

/** An open table, with the calls of {@code calls.rs}. */
public final class NativeTable implements AutoCloseable {
  private final NativeHandle handle;

  /** Owns what {@link Native#open} gave. */
  public NativeTable(NativeHandle handle) {
    this.handle = handle;
  }

  /** What a native method takes. */
  public long id() {
    return handle.id();
  }

  /** Makes a call whose argument is the given JSON, or which has none. */
  public byte[] call(String name, @Nullable String argument, byte[]... documents) {
    return Native.call(id(), "{\"" + name + "\":" + argument + "}", documents);
  }

  /** As {@link #call}, for one that answers with a JSON object. */
  public JsonObject report(String name, @Nullable String argument, byte[]... documents) {
    return Json.parse(new String(call(name, argument, documents), UTF_8));
  }

  /**
   * Finds the neighbours of vectors, in the table's own types or in those that every engine has.
   */
  public ArrowReader joinNeighbours(
      byte[] plan, double[][] vectors, boolean portable, BufferAllocator allocator) {
    int[] lengths = Arrays.stream(vectors).mapToInt(vector -> vector.length).toArray();
    double[] values = new double[Arrays.stream(lengths).reduce(0, Math::addExact)];
    Arrays.stream(vectors).forEachOrdered(DoubleBuffer.wrap(values)::put);
    return ArrowStreams.read(
        allocator, stream -> Native.joinNeighbours(id(), plan, values, lengths, portable, stream));
  }

  @Override
  public void close() {
    handle.close();
  }
}
