package io.lanceindexer;

import io.lanceindexer.internal.Engine;
import io.lanceindexer.internal.Exchange;
import io.lanceindexer.internal.Stages;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletionService;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorCompletionService;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;

/** Runs each stage on threads of this process, which end with the stage. */
final class ThreadPoolEngine implements Engine {
  private final DistributedIndexBuilder table;
  private final TableSettings settings;

  ThreadPoolEngine(DistributedIndexBuilder table, TableSettings settings) {
    this.table = table;
    this.settings = settings;
  }

  @Override
  public boolean sorts() {
    return false;
  }

  @Override
  public List<PartitionResult> shuffle(Plan plan, Remaining remaining, TaskCounter counter)
      throws InterruptedException {
    int[] needed = remaining.partitions().stream().mapToInt(Integer::intValue).toArray();
    try (Exchange exchange = Stages.of(table).newExchange(settings.memoryBudget() / 4)) {
      onThreads(
          remaining.splits(),
          split -> {
            exchange.putSplit(plan, split, needed);
            return split;
          },
          () -> counter.finished(Stage.SPLIT));
      return onThreads(
          remaining.partitions(),
          partition -> exchange.build(plan, partition),
          () -> counter.finished(Stage.BUILD));
    }
  }

  @Override
  public <I extends Serializable> List<byte[]> run(
      String name, List<I> inputs, Task<I> task, Runnable onFinished) throws InterruptedException {
    return onThreads(inputs, input -> task.run(table, input), onFinished);
  }

  /** Runs the tasks. The first failure cancels the others, and none outlives this call. */
  @SuppressWarnings("FutureReturnValueIgnored") // The completion service hands each one back.
  private <I, T> List<T> onThreads(List<I> inputs, Function<I, T> task, Runnable onFinished)
      throws InterruptedException {
    ExecutorService pool =
        Executors.newFixedThreadPool(
            settings.workers(), worker -> new Thread(worker, "lance-indexer-worker"));
    try {
      CompletionService<T> finished = new ExecutorCompletionService<>(pool);
      inputs.forEach(input -> finished.submit(() -> task.apply(input)));
      List<T> results = new ArrayList<>();
      while (results.size() < inputs.size()) {
        results.add(finished.take().get());
        onFinished.run();
      }
      return results;
    } catch (ExecutionException e) {
      if (e.getCause() instanceof Error) {
        throw (Error) e.getCause();
      }
      throw (RuntimeException) Objects.requireNonNull(e.getCause());
    } finally {
      pool.shutdownNow();
      awaitUninterruptibly(pool);
    }
  }

  private static void awaitUninterruptibly(ExecutorService pool) {
    boolean interrupted = false;
    while (!pool.isTerminated()) {
      try {
        pool.awaitTermination(1, TimeUnit.DAYS);
      } catch (InterruptedException e) {
        interrupted = true;
      }
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }
}
