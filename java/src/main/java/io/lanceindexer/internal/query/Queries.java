package io.lanceindexer.internal.query;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonWriter;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Request;
import io.lanceindexer.Search;
import io.lanceindexer.internal.engine.Worker;
import io.lanceindexer.internal.jni.ArrowStreams;
import io.lanceindexer.internal.jni.JoinQueries;
import io.lanceindexer.internal.jni.Json;
import io.lanceindexer.internal.jni.Native;
import io.lanceindexer.internal.jni.NativeTable;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.stream.Stream;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.types.pojo.Schema;
import org.jspecify.annotations.Nullable;

/**
 * A builder's table as an SQL engine reads it. Rows come in the few Arrow types that every engine
 * has: see {@code read/portable.rs}. A filter is the JSON of a {@code Predicate} in {@code
 * read/predicate.rs}.
 */
public final class Queries {
  private final NativeTable table;
  private final boolean portable;

  private Queries(NativeTable table, boolean portable) {
    this.table = table;
    this.portable = portable;
  }

  /** A view that shares the builder's caches, and closes with it. */
  public static Queries of(DistributedIndexBuilder builder) {
    return new Queries(Worker.of(builder).table(), /* portable= */ true);
  }

  /** As {@link #of}, but its reads and joins give rows in the table's own types. */
  public static Queries inOwnTypes(DistributedIndexBuilder builder) {
    return new Queries(Worker.of(builder).table(), /* portable= */ false);
  }

  /** Checks a search without running it, and gives the schema of its rows. */
  public Schema searchSchema(Search search) {
    return ArrowStreams.readSchema(table.call("search_schema", search.toString()));
  }

  /** Checks a request and sizes its plan. Nothing is trained or written. */
  public JsonObject estimate(Request request) {
    return table.report("estimate", request.toString());
  }

  /** Checks a search for neighbours, and pins the latest version. The plan holds no credentials. */
  public byte[] planJoin(Search search) {
    return planJoin(search, null);
  }

  /** The same, on the version of a read and among the rows that pass its filters. */
  public byte[] planJoin(Search search, @Nullable ReadPlan among) {
    return table.call("plan_join", search.toString(), among == null ? new byte[0] : among.bytes());
  }

  /** The {@code index} that best ranks a column by a metric, and the column's {@code dimension}. */
  public Optional<JsonObject> vectorIndex(byte[] version, String column, String metric) {
    String asked = JsonWriter.string(Map.of("column", column, "metric", metric));
    return Optional.ofNullable(table.report("vector_index", asked, version).getObject("found"));
  }

  /** As {@link DistributedIndexBuilder#joinNeighbours}, with one plan for many batches. */
  public ArrowReader joinNeighbours(byte[] plan, double[][] vectors, BufferAllocator allocator) {
    return joinNeighbours(plan, JoinQueries.ofVectors(vectors), allocator);
  }

  /** The same for any queries. */
  public ArrowReader joinNeighbours(byte[] plan, JoinQueries queries, BufferAllocator allocator) {
    return table.joinNeighbours(plan, queries, portable, allocator);
  }

  /** Names the latest version, for every part of a query to read. It holds no credentials. */
  public byte[] pin() {
    return table.call("pin", null);
  }

  /** The schema of some top-level columns in that order, or of all for null. */
  public Schema readSchema(byte[] version, @Nullable List<String> columns) {
    String names = columns == null ? null : JsonWriter.string(columns);
    String call = portable ? "read_schema" : "own_schema";
    return ArrowStreams.readSchema(table.call(call, names, version));
  }

  /** For each filter, whether Lance selects exactly the rows that SQL does. */
  public List<Boolean> canPush(byte[] version, List<String> filters) {
    JsonObject answers = table.report("can_push", JsonWriter.string(filters), version);
    return Json.list(answers, "pushed", Boolean.class::cast);
  }

  /**
   * Plans tasks for the fragments that can have rows which pass every filter.
   *
   * @param columns top-level names, or {@code _rowid}; with none, the rows can only be counted
   * @param limit where each task stops; the engine cuts the rest
   */
  public ReadPlan planRead(
      byte[] version, List<String> columns, List<String> filters, OptionalLong limit) {
    return planRead(version, columns, filters, List.of(), limit);
  }

  /**
   * The same, with filters that the engine applies itself.
   *
   * @param hints any filters; rows are left out only where an index shows that they fail one
   */
  public ReadPlan planRead(
      byte[] version,
      List<String> columns,
      List<String> filters,
      List<String> hints,
      OptionalLong limit) {
    String read =
        String.format(
            "{\"columns\":%s,\"filters\":[%s],\"limit\":%s%s}",
            JsonWriter.string(columns),
            String.join(",", filters),
            limit.isPresent() ? Long.toString(limit.getAsLong()) : "null",
            portable ? "" : ",\"own_types\":true");
    byte[][] documents =
        Stream.concat(Stream.of(version), hints.stream().map(hint -> hint.getBytes(UTF_8)))
            .toArray(byte[][]::new);
    JsonObject outline = table.report("plan_read", JsonWriter.string(read), documents);
    return new ReadPlan(version, columns, outline.getString("plan").getBytes(UTF_8), outline);
  }

  /** One task's rows. */
  public ArrowReader readRows(ReadPlan plan, int task, BufferAllocator allocator) {
    String columns = JsonWriter.string(plan.columns());
    return ArrowStreams.read(
        allocator,
        stream -> Native.readRows(table.id(), plan.version(), columns, plan.bytes(), task, stream));
  }

  /** The number of one task's rows, up to the limit. */
  public long countRows(ReadPlan plan, int task) {
    return table.report("count_rows", Integer.toString(task), plan.bytes()).getLong("rows");
  }
}
