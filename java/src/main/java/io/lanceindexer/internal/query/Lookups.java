package io.lanceindexer.internal.query;

import com.grack.nanojson.JsonWriter;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.internal.engine.Worker;
import io.lanceindexer.internal.jni.ArrowStreams;
import io.lanceindexer.internal.jni.NativeTable;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.ipc.ArrowStreamWriter;
import org.apache.arrow.vector.types.pojo.Schema;

/**
 * Finds the rows of batches of keys, for an engine's lookup join. Threads may share it. A version
 * comes from {@link Queries#pin}.
 */
public final class Lookups {
  private final NativeTable table;
  private final String read;

  private Lookups(NativeTable table, String read) {
    this.table = table;
    this.read = read;
  }

  /**
   * A view that shares the builder's caches and its timeout, and closes with it.
   *
   * @param columns top-level names, of which there may be none
   * @param filters those that {@link Queries#canPush} accepted
   */
  public static Lookups of(
      DistributedIndexBuilder builder,
      List<String> keyColumns,
      List<String> columns,
      List<String> filters) {
    String read =
        String.format(
            "{\"keys\":%s,\"columns\":%s,\"filters\":[%s]}",
            JsonWriter.string(keyColumns), JsonWriter.string(columns), String.join(",", filters));
    return new Lookups(Worker.of(builder).table(), read);
  }

  /** Checks the columns and that a key column has an index, and gives the schema of the rows. */
  public Schema check(byte[] version) {
    return ArrowStreams.readSchema(table.call("keyed_schema", JsonWriter.string(read), version));
  }

  /**
   * The rows, in the table's own types. They start with {@code _key}, the place of their key, and
   * ascend by that.
   *
   * @param keys a vector for each key column, in their order and of any name
   */
  public ArrowReader rows(byte[] version, VectorSchemaRoot keys, BufferAllocator allocator) {
    ByteArrayOutputStream stream = new ByteArrayOutputStream();
    try (ArrowStreamWriter writer = new ArrowStreamWriter(keys, null, stream)) {
      writer.writeBatch();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return table.lookup(read, allocator, version, stream.toByteArray());
  }
}
