package io.lanceindexer.internal.append;

import com.grack.nanojson.JsonWriter;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.LanceIndexerException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.internal.jni.NativeHandle;
import io.lanceindexer.internal.jni.NativeLibrary;
import java.util.List;
import java.util.UUID;
import java.util.stream.Collectors;

/**
 * A table as a streaming sink sees it. {@link FragmentWriter}s write rows that no version names
 * yet, and one committer appends them exactly once. A schema is an Arrow IPC message.
 */
public final class AppendTable implements AutoCloseable {
  private final NativeHandle handle;

  /** Reads and writes nothing yet, so the table need not exist. */
  public AppendTable(TableSettings settings) {
    NativeLibrary.load(LanceIndexerException::new);
    handle =
        new NativeHandle(() -> open(settings.uri(), JsonWriter.string(settings.storageOptions())));
  }

  /** Refuses rows that do not fit the table, and indexes that cannot be kept. Changes nothing. */
  public void check(byte[] schema, List<IndexConfig> indexes) {
    String requests = indexes.stream().map(IndexConfig::toString).collect(Collectors.joining(","));
    checkJob(handle.id(), schema, "[" + requests + "]");
  }

  /** Creates the table unless it exists. Callers may race, and none replaces a table. */
  public void createIfMissing(byte[] schema) {
    create(handle.id(), schema);
  }

  /** The number of rows in the latest version. */
  public long rowCount() {
    return countRows(handle.id());
  }

  /** Starts new fragments. */
  public FragmentWriter newWriter(byte[] schema) {
    return new FragmentWriter(new NativeHandle(() -> startWriter(handle.id(), schema)));
  }

  /**
   * Appends what writers finished in one version, unless the table has it already. The appends of a
   * series must be committed in the order of their numbers.
   *
   * @return whether this call is known to have made the version
   */
  public boolean commit(UUID series, long number, List<byte[]> parts) {
    return append(handle.id(), series.toString(), number, parts.toArray(byte[][]::new));
  }

  @Override
  public void close() {
    handle.close();
  }

  private static native long open(String uri, String storageOptions);

  private static native void checkJob(long table, byte[] schema, String requests);

  private static native void create(long table, byte[] schema);

  private static native long countRows(long table);

  private static native long startWriter(long table, byte[] schema);

  private static native boolean append(long table, String series, long number, byte[][] parts);
}
