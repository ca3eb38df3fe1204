package io.lanceindexer.cli;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Tuned;
import io.lanceindexer.Tuning;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

@Command(name = "tune", description = "Finds the cheapest search options for a recall.")
final class TuneCommand extends IndexCommand {
  @Option(
      names = "--recall",
      paramLabel = "R",
      required = true,
      description = "The share of the true neighbours to find, such as 0.95.")
  double recall;

  @Option(
      names = "--limit",
      paramLabel = "N",
      description = "The limit of the searches to tune. The default is 10.")
  @Nullable Integer limit;

  @Option(
      names = "--queries",
      paramLabel = "N",
      description = "How many of the table's vectors to measure with. The default is 200.")
  @Nullable Integer queries;

  @Mixin WorkerOptions workers = new WorkerOptions();
  @Mixin AtOption at = new AtOption();

  @Override
  public Integer call() {
    Tuning request = Tuning.of(name, recall);
    request = limit == null ? request : request.limit(limit);
    request = queries == null ? request : request.queries(queries);
    Tuned tuned;
    try (DistributedIndexBuilder builder = workers.applyTo(at.applyTo(settings(table))).open()) {
      tuned = builder.tune(request);
    }
    print(Outcome.of(tuned));
    return tuned.reached() ? Main.DONE : Main.FAILED;
  }
}
