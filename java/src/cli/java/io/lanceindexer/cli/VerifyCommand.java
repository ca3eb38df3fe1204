package io.lanceindexer.cli;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Verdict;
import java.util.StringJoiner;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Parameters;

@Command(name = "verify", description = "Compares an index, whoever built it, with its table.")
final class VerifyCommand extends TableCommand {
  @Parameters(index = "0", paramLabel = "TABLE", description = TABLE)
  String table = "";

  @Parameters(index = "1", paramLabel = "NAME", description = NAME)
  String name = "";

  @Mixin WorkerOptions workers = new WorkerOptions();

  @Override
  public Integer call() {
    Verdict verdict;
    try (DistributedIndexBuilder builder = workers.applyTo(settings(table)).open();
        ProgressBar progress = progressBar()) {
      verdict = builder.verify(name, progress);
    }
    StringJoiner text = new StringJoiner(System.lineSeparator() + "  ");
    text.add(
        name
            + " is "
            + (verdict.isRight() ? "right" : "wrong")
            + " in version "
            + verdict.version());
    verdict.faults().forEach(fault -> text.add("fault: " + fault));
    verdict.notes().forEach(text::add);
    print(verdict.toJson(), text.toString());
    return verdict.isRight() ? Main.DONE : Main.FAILED;
  }
}
