package io.lanceindexer.cli;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.SavedBuild;
import java.nio.file.Path;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

@Command(name = "commit", description = "Commits a saved build, if it still holds for its table.")
final class CommitCommand extends TableCommand {
  @Parameters(paramLabel = "FILE", description = "The file that --no-commit wrote.")
  Path file = Path.of("");

  @Override
  public Integer call() {
    SavedBuild build = BuildFile.read(file);
    try (DistributedIndexBuilder builder = settings(build.plan().tableUri()).open()) {
      return print(Outcome.of(builder.commitIndex(build.plan(), build.segments())));
    }
  }
}
