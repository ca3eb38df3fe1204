package io.lanceindexer;

import io.lanceindexer.internal.Engine;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletionService;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorCompletionService;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.function.IntFunction;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Runs each stage on threads of this process, which end with the stage. */
final class ThreadPoolEngine implements Engine {
  private final DistributedIndexBuilder table;
  private final TableSettings settings;

  ThreadPoolEngine(DistributedIndexBuilder table, TableSettings settings) {
    this.table = table;
    this.settings = settings;
  }

  @Override
  public List<PartitionResult> build(Plan plan, Remaining remaining, TaskCounter counter)
      throws InterruptedException {
    if (plan.engineSorts()) {
      throw new InvalidInputException(
          "index "
              + plan.indexName()
              + ": sort=engine needs an engine that sorts, such as Spark or Flink. Leave the"
              + " option out to sort natively");
    }
    List<Integer> partitions = remaining.partitions();
    if (plan.splitCount() == 0) {
      return run(Stage.BUILD, partitions, counter, p -> table.buildDistributedIndex(plan, p));
    }
    int[] needed = partitions.stream().mapToInt(Integer::intValue).toArray();
    try (Exchange exchange = table.newExchange(settings.memoryBudget() / 2)) {
      run(
          Stage.SPLIT,
          remaining.splits(),
          counter,
          split -> {
            table.splitInto(plan, split, exchange, needed);
            return split;
          });
      return run(
          Stage.BUILD, partitions, counter, p -> table.buildDistributedIndex(plan, p, exchange));
    }
  }

  @Override
  public List<SegmentResult> merge(
      Plan plan, List<Integer> segments, List<PartitionResult> partitions, TaskCounter counter)
      throws InterruptedException {
    return run(
        Stage.MERGE, segments, counter, segment -> table.mergeMetadata(plan, segment, partitions));
  }

  @Override
  public List<CheckResult> check(VerifyPlan plan, TaskCounter counter) throws InterruptedException {
    List<Integer> checks =
        IntStream.range(0, plan.checkCount()).boxed().collect(Collectors.toList());
    return run(Stage.VERIFY, checks, counter, check -> table.runCheck(plan, check));
  }

  /** Runs the tasks. The first failure cancels the others, and none outlives this call. */
  private <T> List<T> run(
      Stage stage, List<Integer> numbers, TaskCounter counter, IntFunction<T> task)
      throws InterruptedException {
    ExecutorService pool =
        Executors.newFixedThreadPool(
            settings.workers(), worker -> new Thread(worker, "lance-indexer-worker"));
    try {
      CompletionService<T> finished = new ExecutorCompletionService<>(pool);
      List<Future<T>> submitted = new ArrayList<>();
      numbers.forEach(number -> submitted.add(finished.submit(() -> task.apply(number))));
      List<T> results = new ArrayList<>();
      while (results.size() < submitted.size()) {
        results.add(finished.take().get());
        counter.finished(stage);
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
