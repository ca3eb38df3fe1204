package io.lanceindexer.internal.jni;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.grack.nanojson.JsonObject;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.jspecify.annotations.Nullable;

/** An open table, with the calls of {@code calls.rs}. */
public final class NativeTable implements AutoCloseable {
  private final NativeHandle handle;
  private final Supplier<Allowance> allowances;

  /** Owns what {@link Native#open} gave. */
  public NativeTable(NativeHandle handle) {
    this(handle, Allowance::unlimited);
  }

  private NativeTable(NativeHandle handle, Supplier<Allowance> allowances) {
    this.handle = handle;
    this.allowances = allowances;
  }

  /** The same open table, whose queries end with {@code expired} after a time. */
  public NativeTable withTimeout(Duration timeout, Supplier<RuntimeException> expired) {
    long nanos = TimeUnit.NANOSECONDS.convert(timeout);
    return new NativeTable(handle, () -> new Allowance(nanos, expired));
  }

  /** Makes the calls of one query, within the timeout. */
  public <T> T timed(Supplier<T> calls) {
    return allowances.get().spend(calls);
  }

  /** Opens a table that stays at the version which this one reads now. */
  public NativeTable pin() {
    return new NativeTable(timed(() -> new NativeHandle(() -> Native.pin(id()))), allowances);
  }

  /** Starts a lookup of {@code lookup.rs}. The timeout also counts the waits for its batches. */
  public ArrowReader lookup(String request, BufferAllocator allocator, byte[]... documents) {
    return ArrowStreams.read(
        allocator, allowances.get(), stream -> Native.lookup(id(), request, documents, stream));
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

  /** Finds the queries' neighbours, in the table's own types or in those that every engine has. */
  public ArrowReader joinNeighbours(
      byte[] plan, JoinQueries queries, boolean portable, BufferAllocator allocator) {
    return ArrowStreams.read(
        allocator,
        stream ->
            timed(
                () ->
                    Native.joinNeighbours(
                        id(),
                        plan,
                        queries.values,
                        queries.lengths,
                        queries.texts,
                        queries.ownRows,
                        portable,
                        stream)));
  }

  @Override
  public void close() {
    handle.close();
  }
}
