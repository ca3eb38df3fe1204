package io.lanceindexer.cli;

import com.grack.nanojson.JsonWriter;
import io.lanceindexer.DistributedIndexBuilder;
import java.util.Map;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

@Command(name = "drop", description = "Drops an index.")
final class DropCommand extends TableCommand {
  @Parameters(index = "0", paramLabel = "TABLE", description = TABLE)
  String table = "";

  @Parameters(index = "1", paramLabel = "NAME", description = NAME)
  String name = "";

  @Override
  public Integer call() {
    try (DistributedIndexBuilder builder = settings(table).open()) {
      builder.dropIndex(name);
    }
    return print(JsonWriter.string(Map.of("name", name)), "Dropped " + name);
  }
}
