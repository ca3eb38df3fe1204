package io.lanceindexer.cli;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Request;
import io.lanceindexer.SavedBuild;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** A command that runs a request on the thread pool, and commits or saves the build. */
abstract class BuildCommand extends IndexCommand {
  @Option(
      names = "--with",
      paramLabel = "KEY=VALUE",
      order = 10,
      description = "An option of the index type or of the build." + WithOption.FROM_FILE)
  List<String> options = new ArrayList<>();

  @Option(
      names = "--no-commit",
      paramLabel = "FILE",
      order = 70,
      description = "Stop before the commit, and save the build for the commit command.")
  @Nullable Path saveTo;

  @Mixin WorkerOptions workers = new WorkerOptions();

  /** The request, given one map for each {@code --with}, so that a repeated key is seen. */
  abstract Request request(List<Map<String, String>> options);

  /** What is to be built in the same pass and commit. */
  List<Request> furtherRequests() {
    return List.of();
  }

  @Override
  public final Integer call() {
    Request request = request(options.stream().map(WithOption::parse).collect(Collectors.toList()));
    List<Request> all = new ArrayList<>(List.of(request));
    all.addAll(furtherRequests());
    if (saveTo != null) {
      if (all.size() > 1) {
        throw new InvalidInputException("--no-commit saves one index, so leave out --and");
      }
      BuildFile.checkWritable(saveTo);
    }
    StageClock clock = new StageClock(System::nanoTime);
    Outcome outcome;
    try (DistributedIndexBuilder builder = workers.applyTo(settings(table)).open();
        ProgressBar progress = ProgressBar.onTerminal(err(), clock)) {
      if (all.size() > 1) {
        outcome = Outcome.of(builder.executeAll(all, progress));
      } else if (saveTo == null) {
        outcome = Outcome.of(builder.execute(request, progress));
      } else {
        SavedBuild build = builder.prepare(request, progress);
        BuildFile.write(saveTo, build);
        outcome = Outcome.of(build, saveTo);
      }
    }
    return print(outcome.withTimes(clock));
  }
}
