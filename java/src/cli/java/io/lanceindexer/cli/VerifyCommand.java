package io.lanceindexer.cli;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Verdict;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;

@Command(name = "verify", description = "Compares an index, whoever built it, with its table.")
final class VerifyCommand extends IndexCommand {
  @Mixin WorkerOptions workers = new WorkerOptions();
  @Mixin AtOption at = new AtOption();

  @Override
  public Integer call() {
    StageClock clock = new StageClock(System::nanoTime);
    Verdict verdict;
    try (DistributedIndexBuilder builder = workers.applyTo(at.applyTo(settings(table))).open();
        ProgressBar progress = ProgressBar.onTerminal(err(), clock)) {
      verdict = builder.verify(name, progress);
    }
    print(Outcome.of(verdict).withTimes(clock));
    return verdict.isRight() ? Main.DONE : Main.FAILED;
  }
}
