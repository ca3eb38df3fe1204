package io.lanceindexer.cli;

import io.lanceindexer.Cleaned;
import io.lanceindexer.DistributedIndexBuilder;
import java.time.Duration;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "clean",
    description = "Removes abandoned builds. Running tasks and committed indexes are safe.")
final class CleanCommand extends TableCommand {
  @Parameters(paramLabel = "TABLE", description = TABLE)
  String table = "";

  @Option(
      names = "--older-than",
      paramLabel = "AGE",
      order = 1,
      description = "How long a build must have been idle, such as 90s, 30m or 7d. Default: 24h.")
  Duration olderThan = Duration.ofHours(24);

  @Option(names = "--dry-run", order = 2, description = "Only show what would be removed.")
  boolean dryRun;

  @Override
  public Integer call() {
    try (DistributedIndexBuilder builder = settings(table).open()) {
      Cleaned cleaned = builder.clean(olderThan, dryRun);
      return print(
          cleaned.toJson(),
          String.format(
              "%s %s (%s) of %s%s",
              dryRun ? "Would remove" : "Removed",
              Units.count(cleaned.files(), "file"),
              Units.size(cleaned.bytes()),
              Units.count(cleaned.builds().size(), "abandoned build"),
              cleaned.builds().isEmpty() ? "" : ": " + String.join(", ", cleaned.builds())));
    }
  }
}
