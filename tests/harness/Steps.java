import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.TableSettings;
import io.lanceindexer.internal.engine.Blocks;
import io.lanceindexer.internal.engine.Exchange;
import io.lanceindexer.internal.engine.FirstRound;
import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Task;
import io.lanceindexer.internal.engine.Worker;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/**
 * Plans builds for 16 workers, and takes their steps one at a time. After each it prints the index
 * and the step, and waits for a byte. The first task of each copy runs twice, as under speculation.
 *
 * <p>Its arguments are a table, a task's budget in MiB, and for each index {@code
 * NAME,COLUMN,KIND[,OPTION=VALUE]...}.
 */
public final class Steps {
  public static void main(String[] arguments) throws IOException {
    long budget = Long.parseLong(arguments[1]) << 20;
    TableSettings settings = TableSettings.of(arguments[0]).workers(16).taskMemoryBudget(budget);
    try (DistributedIndexBuilder table = settings.open()) {
      for (String index : List.of(arguments).subList(2, arguments.length)) {
        List<String> words = List.of(index.split(","));
        IndexConfig config = IndexConfig.of(words.get(0), words.get(1), words.get(2));
        for (String option : words.subList(3, words.size())) {
          config = config.option(option.split("=")[0], option.split("=")[1]);
        }
        build(Worker.of(table), config);
      }
    }
  }

  private static void build(Worker worker, IndexConfig config) throws IOException {
    Round round = FirstRound.ofBuild(config.toString(), false);
    String before = "";
    while (!round.isLast()) {
      List<byte[]> results = new ArrayList<>();
      try (Exchange exchange = worker.newExchange(256 << 20)) {
        for (int split : round.splits()) {
          try (Blocks blocks = worker.split(round, split)) {
            for (var block = blocks.next(); block != null; block = blocks.next()) {
              exchange.put(block.bytes());
            }
          }
          done(config, "split");
        }
        for (Task task : round.tasks()) {
          results.add(
              round.shuffles() ? exchange.run(round, task.number()) : worker.run(round, task));
          done(config, round.name());
        }
      }
      if (before.equals("merge") && round.name().equals("copy")) {
        worker.run(round, round.tasks().get(0));
        done(config, "repeat");
      }
      before = round.name();
      round = worker.advance(round, results);
      done(config, "driver");
    }
    worker.finish(round);
    done(config, "driver");
  }

  private static void done(IndexConfig config, String step) throws IOException {
    System.out.println(config.name() + " " + step);
    System.in.read();
  }
}
