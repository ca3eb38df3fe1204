package io.lanceindexer.internal.append;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonWriter;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.TableSettings;
import io.lanceindexer.internal.engine.Worker;
import io.lanceindexer.internal.jni.Json;
import io.lanceindexer.internal.jni.NativeHandle;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * A table as a streaming sink sees it. {@link FragmentWriter}s write rows that no version names
 * yet, and one committer appends them exactly once. A schema is an Arrow IPC message. If it has a
 * key, each row replaces those with the same key.
 */
public final class AppendTable implements AutoCloseable {
  /** The field metadata that gives a column its place in the key, from 1. */
  public static final String KEY_POSITION = "lance-schema:unenforced-primary-key:position";

  /** How closely the table must match the job's state. Rust's {@code write::Match} defines each. */
  public enum Match {
    UNCHECKED,
    NOT_AHEAD,
    CONTIGUOUS,
    EXACT
  }

  /** How a commit ended. */
  public static final class Outcome {
    /** Whether the call is known to have made a version. */
    public final boolean committed;

    /** Why the table does not match the job's state, if it does not. */
    public final @Nullable String mismatch;

    private Outcome(JsonObject json) {
      committed = json.getString("outcome").equals("committed");
      mismatch = json.getString("reason");
    }
  }

  private final DistributedIndexBuilder builder;
  private final long table;

  /** Reads and writes nothing yet, so the table need not exist. */
  public AppendTable(TableSettings settings) {
    builder = settings.open();
    table = Worker.of(builder).table().id();
  }

  /** Refuses rows that do not fit the table, and indexes that cannot be kept. Changes nothing. */
  public void check(byte[] schema, List<IndexConfig> indexes, Setup setup) {
    String requests = indexes.stream().map(IndexConfig::toString).collect(Collectors.joining(","));
    String check = "{\"indexes\": [" + requests + "], \"setup\": " + setup.toJson() + "}";
    call("{\"check\": " + check + "}", List.of(schema));
  }

  /**
   * Creates the table, or adds columns to it, as {@code setup} says. Callers may race.
   *
   * @return the limits on the values of each column of {@code schema}
   */
  public List<Limits> prepare(byte[] schema, Setup setup) {
    String answer = call("{\"prepare\": " + setup.toJson() + "}", List.of(schema));
    return Json.objects(Json.parse(answer), "columns", Limits::new);
  }

  /** Why a JSON column cannot take a text in UTF-8, if it cannot. */
  public @Nullable String jsonFault(byte[] text) {
    return Json.parse(call("\"json_fault\"", List.of(text))).getString("fault");
  }

  /** Creates the table unless it exists. Callers may race, and none replaces a table. */
  public void createIfMissing(byte[] schema) {
    call("\"create_if_missing\"", List.of(schema));
  }

  /** The indexes to keep besides {@code declared}, so that keys are found without a scan. */
  public List<IndexConfig> keyIndexes(byte[] schema, List<IndexConfig> declared) {
    String requests = declared.stream().map(IndexConfig::toString).collect(Collectors.joining(","));
    JsonObject answer = Json.parse(call("{\"key_indexes\": [" + requests + "]}", List.of(schema)));
    return answer.getArray("indexes").stream()
        .map(JsonObject.class::cast)
        .map(
            it ->
                IndexConfig.of(it.getString("name"), it.getString("column"), it.getString("type")))
        .collect(Collectors.toList());
  }

  /** Describes the latest version of a table that is open. */
  public static Summary summaryOf(DistributedIndexBuilder builder) {
    long table = Worker.of(builder).table().id();
    return new Summary(Json.parse(invoke(table, "\"summary\"", new byte[0][])));
  }

  /** Describes the latest version. */
  public Summary summary() {
    return summaryOf(builder);
  }

  /** Sets keys of the table's metadata, and removes those whose value is null. */
  public void updateMetadata(Map<String, @Nullable String> updates) {
    call(JsonWriter.string(Map.of("update_metadata", updates)), List.of());
  }

  /** Starts new fragments. */
  public FragmentWriter newWriter(byte[] schema) {
    return new FragmentWriter(new NativeHandle(() -> startWriter(table, schema)));
  }

  /** The size of the data files of a part that a writer finished. */
  public long sizeBytes(byte[] part) {
    return Long.parseLong(call("\"size_bytes\"", List.of(part)));
  }

  /**
   * Appends what writers finished in one version, unless the table has it already. Where several
   * parts change one key, the last one wins.
   *
   * @return whether this call is known to have made the version
   */
  public boolean commit(UUID series, long number, List<byte[]> parts) {
    return commit(new Ticket(series, number), null, parts, Match.UNCHECKED).committed;
  }

  /** As {@link #commit(UUID, long, List)}, for a job whose state the table must match. */
  public Outcome commit(
      Ticket ticket, @Nullable Checkpoint checkpoint, List<byte[]> parts, Match required) {
    Map<String, Object> commit =
        new HashMap<>(Map.of("ticket", ticket.toJson(), "required", required.name()));
    if (checkpoint != null) {
      commit.put("checkpoint", checkpoint.toJson());
    }
    return new Outcome(Json.parse(call(JsonWriter.string(Map.of("commit", commit)), parts)));
  }

  /** Fails if the table names a data file of {@code parts} that is gone. */
  public void checkCommittedFiles(List<byte[]> parts) {
    call("\"check_committed_files\"", parts);
  }

  /** Fails if a data file of the table's newest fragments is gone. */
  public void checkRecentFiles() {
    call("\"check_recent_files\"", List.of());
  }

  @Override
  public void close() {
    builder.close();
  }

  private String call(String request, List<byte[]> inputs) {
    return invoke(table, request, inputs.toArray(byte[][]::new));
  }

  /** Takes the JSON of a {@code Call} of {@code append.rs}, and answers in JSON. */
  private static native String invoke(long table, String request, byte[][] inputs);

  private static native long startWriter(long table, byte[] schema);
}
