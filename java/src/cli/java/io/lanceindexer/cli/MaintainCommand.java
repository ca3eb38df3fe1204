package io.lanceindexer.cli;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Maintained;
import io.lanceindexer.Maintenance;
import java.util.ArrayList;
import java.util.List;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "maintain",
    description = "Compacts a table, and brings all its indexes up to date in the same commit.")
final class MaintainCommand extends TableCommand {
  @Parameters(paramLabel = "TABLE", description = TABLE)
  String table = "";

  @Option(names = "--dry-run", order = 1, description = "Only show what would be done.")
  boolean dryRun;

  @Option(
      names = "--with",
      paramLabel = "KEY=VALUE",
      order = 10,
      description = "An option such as keep_versions=7d." + WithOption.FROM_FILE)
  List<String> options = new ArrayList<>();

  @Mixin WorkerOptions workers = new WorkerOptions();

  @Override
  public Integer call() {
    Maintenance request = Maintenance.defaults().dryRun(dryRun);
    for (String option : options) {
      request = request.options(WithOption.parse(option));
    }
    StageClock clock = new StageClock(System::nanoTime);
    Maintained done;
    try (DistributedIndexBuilder builder = workers.applyTo(settings(table)).open();
        ProgressBar progress = ProgressBar.onTerminal(err(), clock)) {
      done = builder.maintain(request, progress);
    }
    return print(Outcome.of(done).withTimes(clock));
  }
}
