package io.lanceindexer;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonWriter;
import io.lanceindexer.internal.NativeHandle;
import io.lanceindexer.internal.Queries;
import io.lanceindexer.internal.ReadPlan;
import io.lanceindexer.internal.SearchPlan;
import java.nio.DoubleBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.OptionalLong;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.types.pojo.Schema;
import org.jspecify.annotations.Nullable;

/** Gets rows from a builder's table: those of a search in portable types or in the table's own. */
final class TableQueries extends Queries {
  private final NativeHandle table;
  private final boolean portable;

  TableQueries(NativeHandle table, boolean portable) {
    this.table = table;
    this.portable = portable;
  }

  @Override
  public ArrowReader search(Search search, BufferAllocator allocator) {
    return ArrowStreams.read(
        allocator, stream -> NativeQueries.search(table.id(), search.toJson(), portable, stream));
  }

  @Override
  public SearchPlan planSearch(Search search) {
    byte[] plan = NativeQueries.planSearch(table.id(), search.toJson());
    JsonObject outline = Json.parse(NativeQueries.readSearchPlan(plan));
    return new SearchPlan(
        plan, outline.getInt("task_count"), outline.getBoolean("needs_statistics"));
  }

  @Override
  public byte[] gatherStatistics(SearchPlan plan, int task) {
    return NativeQueries.gatherStatistics(table.id(), plan.bytes(), task);
  }

  @Override
  public byte[] searchTask(SearchPlan plan, int task, List<byte[]> statistics) {
    return NativeQueries.searchTask(
        table.id(), plan.bytes(), task, statistics.toArray(byte[][]::new));
  }

  @Override
  public ArrowReader fetchHits(SearchPlan plan, List<byte[]> hits, BufferAllocator allocator) {
    byte[][] found = hits.toArray(byte[][]::new);
    return ArrowStreams.read(
        allocator,
        stream -> NativeQueries.fetchHits(table.id(), plan.bytes(), found, portable, stream));
  }

  @Override
  public ArrowReader joinNeighbours(
      SearchPlan plan, double[][] vectors, BufferAllocator allocator) {
    int[] lengths = Arrays.stream(vectors).mapToInt(vector -> vector.length).toArray();
    double[] values = new double[Arrays.stream(lengths).reduce(0, Math::addExact)];
    Arrays.stream(vectors).forEachOrdered(DoubleBuffer.wrap(values)::put);
    return ArrowStreams.read(
        allocator,
        stream ->
            NativeQueries.joinNeighbours(
                table.id(), plan.bytes(), values, lengths, portable, stream));
  }

  @Override
  public byte[] pin() {
    return NativeQueries.pin(table.id());
  }

  @Override
  public Schema readSchema(byte[] version, @Nullable List<String> columns) {
    String names = columns == null ? "null" : JsonWriter.string(columns);
    return ArrowStreams.readSchema(NativeQueries.readSchema(table.id(), version, names));
  }

  @Override
  public List<Boolean> canPush(byte[] version, List<String> filters) {
    String answers = NativeQueries.canPush(table.id(), version, JsonWriter.string(filters));
    return Json.list(Json.parse(answers), "pushed", Boolean.class::cast);
  }

  @Override
  public ReadPlan planRead(
      byte[] version, List<String> columns, List<String> filters, OptionalLong limit) {
    String read =
        String.format(
            "{\"columns\":%s,\"filters\":[%s],\"limit\":%s}",
            JsonWriter.string(columns),
            String.join(",", filters),
            limit.isPresent() ? Long.toString(limit.getAsLong()) : "null");
    JsonObject outline = Json.parse(NativeQueries.planRead(table.id(), version, read));
    return new ReadPlan(version, columns, outline.getString("plan").getBytes(UTF_8), outline);
  }

  @Override
  public ArrowReader readRows(ReadPlan plan, int task, BufferAllocator allocator) {
    String columns = JsonWriter.string(plan.columns());
    return ArrowStreams.read(
        allocator,
        stream ->
            NativeQueries.readRows(
                table.id(), plan.version(), columns, plan.bytes(), task, stream));
  }

  @Override
  public long countRows(ReadPlan plan, int task) {
    return NativeQueries.countRows(table.id(), plan.bytes(), task);
  }
}
