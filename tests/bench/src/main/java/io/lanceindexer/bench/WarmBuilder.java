package io.lanceindexer.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonParser;
import com.grack.nanojson.JsonParserException;
import com.grack.nanojson.JsonWriter;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.Request;
import io.lanceindexer.Upkeep;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** Builds and verifies on a thread pool. {@code builders.py} describes its input and output. */
final class WarmBuilder {
  private WarmBuilder() {}

  public static void main(String[] args) throws IOException, JsonParserException {
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      System.out.println(JsonWriter.string(answer(JsonParser.object().from(line))));
    }
  }

  private static Map<String, Object> answer(JsonObject asked) {
    String path = asked.getString("path");
    String index = asked.getString("index");
    switch (asked.getString("action")) {
      case "create":
        return build(
            path,
            IndexConfig.of(index, asked.getString("column"), asked.getString("kind"))
                .options(asked.getObject("options")));
      case "refresh":
        return build(path, Upkeep.refresh(index));
      default:
        return verify(path, index);
    }
  }

  private static Map<String, Object> build(String path, Request request) {
    StageClock clock = new StageClock();
    try (DistributedIndexBuilder table = DistributedIndexBuilder.open(path)) {
      table.execute(request, clock);
    }
    return clock.stop();
  }

  private static Map<String, Object> verify(String path, String index) {
    try (DistributedIndexBuilder table = DistributedIndexBuilder.open(path)) {
      List<String> faults = new ArrayList<>(table.verify(index).faults());
      if (table.list().stream().anyMatch(listed -> listed.unindexedRows() > 0)) {
        faults.add("it does not cover every row");
      }
      return Map.of("faults", faults);
    }
  }
}
