package io.lanceindexer.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.grack.nanojson.JsonArray;
import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonParser;
import com.grack.nanojson.JsonParserException;
import com.grack.nanojson.JsonWriter;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Search;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;

/** Times searches of one table. {@code searchers.py} describes its lines of input and output. */
final class WarmSearcher {
  private final List<Double> seconds = new ArrayList<>();
  private final List<List<Object>> rowIds = new ArrayList<>();
  private final List<Object> scores = new ArrayList<>();

  private WarmSearcher() {}

  public static void main(String[] args) throws IOException, JsonParserException {
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    try (DistributedIndexBuilder table = DistributedIndexBuilder.open(args[0]);
        BufferAllocator allocator = new RootAllocator()) {
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        JsonObject request = JsonParser.object().from(line);
        System.out.println(new WarmSearcher().answer(table, request, allocator));
      }
    }
  }

  private String answer(
      DistributedIndexBuilder table, JsonObject request, BufferAllocator allocator)
      throws IOException {
    String index = request.getString("index");
    JsonArray queries = request.getArray("queries");
    if (request.getBoolean("join")) {
      Search search = configured(Search.neighbours(index), request);
      double[][] vectors = queries.stream().map(WarmSearcher::numbers).toArray(double[][]::new);
      time(() -> table.joinNeighbours(search, vectors, allocator));
    } else {
      for (Object query : queries) {
        Search plain =
            query instanceof String
                ? Search.text(index, (String) query)
                : Search.vector(index, numbers(query));
        time(() -> table.search(configured(plain, request), allocator));
      }
    }
    return JsonWriter.string(Map.of("seconds", seconds, "row_ids", rowIds, "scores", scores));
  }

  private static Search configured(Search plain, JsonObject request) {
    Search search = plain.select("_rowid", request.getString("column"));
    for (Map.Entry<String, Object> option : request.getObject("options").entrySet()) {
      search = search.option(option.getKey(), option.getValue());
    }
    return search;
  }

  private static double[] numbers(Object array) {
    return ((JsonArray) array).stream().mapToDouble(x -> ((Number) x).doubleValue()).toArray();
  }

  private void time(Supplier<ArrowReader> search) throws IOException {
    long began = System.nanoTime();
    List<Object> ids = new ArrayList<>();
    try (ArrowReader reader = search.get()) {
      while (reader.loadNextBatch()) {
        VectorSchemaRoot rows = reader.getVectorSchemaRoot();
        FieldVector last = rows.getVector(rows.getFieldVectors().size() - 1);
        for (int row = 0; row < rows.getRowCount(); row++) {
          ids.add(rows.getVector("_rowid").getObject(row));
          scores.add(last.getObject(row));
        }
      }
    }
    seconds.add((System.nanoTime() - began) / 1e9);
    rowIds.add(ids);
  }
}
