package io.lanceindexer.cli;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.SavedBuild;
import io.lanceindexer.TableSettings;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import picocli.CommandLine.Command;
import picocli.CommandLine.Parameters;

@Command(name = "commit", description = "Commits a saved build, if it still holds for its table.")
final class CommitCommand extends TableCommand {
  /** How a plan gives a named table. No name has a slash. */
  private static final Pattern NAMED = Pattern.compile("namespace:([^/]+)(?:/tree/(.+))?");

  @Parameters(paramLabel = "FILE", description = "The file that --no-commit wrote.")
  Path file = Path.of("");

  @Override
  public Integer call() {
    SavedBuild build = BuildFile.read(file);
    try (DistributedIndexBuilder builder = planned(build.plan().tableUri()).open()) {
      return print(Outcome.of(builder.commitIndex(build.plan(), build.segments())));
    }
  }

  /** The plan knows its table and branch. A {@code --branch} that differs is then refused. */
  private TableSettings planned(String table) {
    Matcher named = NAMED.matcher(table);
    if (named.matches() != (namespace != null)) {
      throw new InvalidInputException(
          named.matches()
              ? "the build is for the table " + named.group(1) + "; give its --namespace"
              : "the build is for the table at " + table + "; leave out --namespace");
    }
    if (!named.matches()) {
      String folder = "/tree/" + Pattern.quote(branch) + "(?=\\?|$)";
      return settings(branch.equals("main") ? table : table.replaceFirst(folder, ""));
    }
    TableSettings settings = settings(named.group(1));
    boolean takesBranch = named.group(2) != null && settings.branch().isEmpty();
    return takesBranch ? settings.branch(named.group(2)) : settings;
  }
}
