package io.lanceindexer.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.Request;
import io.lanceindexer.Upkeep;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;

/**
 * Runs one thread-pool build for each line of its input, and answers each with a line.
 *
 * <p>A line's fields are separated by tabs. A table and an index name ask for a refresh; a column,
 * a type and any {@code key=value} options after them ask for a new index.
 */
final class WarmBuilder {
  private WarmBuilder() {}

  public static void main(String[] args) throws IOException {
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      String[] fields = line.split("\t", -1);
      try (DistributedIndexBuilder table = DistributedIndexBuilder.open(fields[0])) {
        table.execute(request(fields));
      }
      System.out.println("done");
    }
  }

  private static Request request(String[] fields) {
    if (fields.length == 2) {
      return Upkeep.refresh(fields[1]);
    }
    IndexConfig config = IndexConfig.of(fields[1], fields[2], fields[3]);
    for (int i = 4; i < fields.length; i++) {
      String[] option = fields[i].split("=", 2);
      config = config.option(option[0], option[1]);
    }
    return config;
  }
}
