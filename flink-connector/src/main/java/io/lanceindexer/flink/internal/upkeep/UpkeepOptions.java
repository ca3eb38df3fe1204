package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Maintenance;
import io.lanceindexer.TableSettings;
import io.lanceindexer.internal.append.AppendTable;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.flink.util.FileUtils;

/** The options of {@code maintain} that a sink passes on unread. */
public final class UpkeepOptions {
  private UpkeepOptions() {}

  /**
   * Has a dry run on an empty scratch table judge the options, since a failure of upkeep is only
   * logged.
   */
  public static Maintenance checked(Map<String, String> options, byte[] schema) {
    Maintenance request = Maintenance.defaults().options(options);
    if (options.isEmpty()) {
      return request;
    }
    for (String own : options.keySet()) {
      if (own.equalsIgnoreCase("compact") || own.equalsIgnoreCase("keep_versions")) {
        throw new InvalidInputException(
            "the sink sets upkeep option '" + own + "' from upkeep." + own.replace('_', '-'));
      }
    }
    try {
      Path scratch = Files.createTempDirectory("lance-indexer-");
      TableSettings table = TableSettings.of(scratch.toString());
      try (AppendTable empty = new AppendTable(table);
          DistributedIndexBuilder builder = table.open()) {
        empty.createIfMissing(schema);
        builder.maintain(request.dryRun(true));
      } catch (InvalidInputException e) {
        String message = String.valueOf(e.getMessage());
        throw new InvalidInputException(message.replace(table.uri(), "of the sink"));
      } finally {
        FileUtils.deleteDirectory(scratch.toFile());
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return request;
  }
}
