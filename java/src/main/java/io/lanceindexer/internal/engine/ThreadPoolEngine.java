package io.lanceindexer.internal.engine;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletionService;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorCompletionService;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import java.util.stream.Collectors;

/** Runs each round on threads of this process, which end with the round. */
public final class ThreadPoolEngine implements Engine {
  private final Worker worker;
  private final int threads;
  private final long blockMemory;

  /** An engine that keeps {@code blockMemory} bytes of blocks in memory, for all its threads. */
  public ThreadPoolEngine(Worker worker, int threads, long blockMemory) {
    this.worker = worker;
    this.threads = threads;
    this.blockMemory = blockMemory;
  }

  @Override
  public List<byte[]> run(Round round, List<Task> tasks, Runnable onTask)
      throws InterruptedException {
    return onThreads(tasks, task -> worker.run(round, task), onTask);
  }

  @Override
  public Map<Integer, byte[]> shuffle(Round round, Runnable onSplit, Runnable onTask)
      throws InterruptedException {
    try (Exchange exchange = worker.newExchange(blockMemory)) {
      onThreads(
          round.splits(),
          split -> {
            exchange.putSplit(round, split);
            return split;
          },
          onSplit);
      return onThreads(
              round.taskNumbers(), task -> Map.entry(task, exchange.run(round, task)), onTask)
          .stream()
          .collect(Collectors.toMap(Map.Entry::getKey, Map.Entry::getValue));
    }
  }

  /** Runs the tasks. The first failure cancels the others, and none outlives this call. */
  @SuppressWarnings("FutureReturnValueIgnored") // The completion service hands each one back.
  private <I, T> List<T> onThreads(List<I> inputs, Function<I, T> task, Runnable onFinished)
      throws InterruptedException {
    ExecutorService pool =
        Executors.newFixedThreadPool(threads, work -> new Thread(work, "lance-indexer-worker"));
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
