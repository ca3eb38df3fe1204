package io.lanceindexer.cli;

import com.grack.nanojson.JsonWriter;
import io.lanceindexer.DistributedIndexBuilder;
import java.util.Map;
import picocli.CommandLine.Command;

@Command(name = "drop", description = "Drops an index.")
final class DropCommand extends IndexCommand {
  @Override
  public Integer call() {
    try (DistributedIndexBuilder builder = settings(table).open()) {
      builder.dropIndex(name);
    }
    return print(JsonWriter.string(Map.of("name", name)), "Dropped " + name);
  }
}
