package io.lanceindexer.internal;

import io.lanceindexer.CancelledException;
import io.lanceindexer.CheckResult;
import io.lanceindexer.Committed;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.LanceIndexerException;
import io.lanceindexer.PartitionResult;
import io.lanceindexer.Plan;
import io.lanceindexer.ProgressListener;
import io.lanceindexer.Remaining;
import io.lanceindexer.Request;
import io.lanceindexer.SavedBuild;
import io.lanceindexer.SegmentResult;
import io.lanceindexer.Stage;
import io.lanceindexer.StalePlanException;
import io.lanceindexer.Verdict;
import io.lanceindexer.VerifyPlan;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Takes a request through the stages on any {@link Engine}. It runs one request at a time. */
public final class Driver {
  private static final Logger LOG = LoggerFactory.getLogger(Driver.class);
  private static final int MAX_PLANS = 5;
  private static final int MAX_CAUSE_DEPTH = 32;

  private final DistributedIndexBuilder table;
  private final Engine engine;
  private final StageProgress progress;

  /** A driver that plans and commits on {@code table}, and leaves the rest to {@code engine}. */
  public Driver(DistributedIndexBuilder table, Engine engine, ProgressListener listener) {
    this.table = table;
    this.engine = engine;
    this.progress = new StageProgress(listener);
  }

  /** Builds and commits. */
  public Committed execute(Request request) {
    Committed committed =
        planningAgainIfStale(
            () -> {
              SavedBuild build = build(request);
              progress.start(Stage.COMMIT, 1, 1);
              return table.commitIndex(build.plan(), build.segments());
            });
    try {
      progress.complete(Stage.COMMIT);
    } catch (RuntimeException e) {
      LOG.warn("The progress listener failed after the commit of {}", committed.name(), e);
    }
    return committed;
  }

  /** Builds, and stops before the commit. */
  public SavedBuild prepare(Request request) {
    return planningAgainIfStale(() -> build(request));
  }

  /** Verifies an index. */
  public Verdict verify(String name) {
    return planningAgainIfStale(
        () -> {
          VerifyPlan plan = planning(() -> table.planVerify(name));
          progress.start(Stage.VERIFY, plan.checkCount(), plan.checkCount());
          List<CheckResult> checks = run(plan.checkCount(), () -> engine.check(plan, progress));
          progress.complete(Stage.VERIFY);
          return table.concludeVerify(plan, checks);
        });
  }

  private SavedBuild build(Request request) {
    Plan plan = planning(() -> table.plan(request));
    Remaining left = table.remaining(plan);
    if (!left.built().isEmpty() || !left.merged().isEmpty()) {
      LOG.info(
          "Resuming {}: {} of {} partitions are left",
          plan.indexName(),
          left.partitions().size(),
          plan.partitionCount());
    }

    progress.start(Stage.SPLIT, left.splits().size(), plan.splitCount());
    progress.startAfterSplits(left.partitions().size(), plan.partitionCount());
    List<PartitionResult> partitions = new ArrayList<>(left.built());
    partitions.addAll(run(left.partitions().size(), () -> engine.build(plan, left, progress)));
    progress.complete(Stage.SPLIT);
    progress.complete(Stage.BUILD);

    progress.start(Stage.MERGE, left.segments().size(), plan.segmentCount());
    List<SegmentResult> segments = new ArrayList<>(left.merged());
    segments.addAll(
        run(
            left.segments().size(),
            () -> engine.merge(plan, left.segments(), partitions, progress)));
    progress.complete(Stage.MERGE);
    return new SavedBuild(plan, segments);
  }

  private <T> T planning(Supplier<T> planner) {
    progress.start(Stage.PLAN, 1, 1);
    T plan = planner.get();
    progress.complete(Stage.PLAN);
    return plan;
  }

  private static <T> T planningAgainIfStale(Supplier<T> attempt) {
    for (int plans = 1; plans < MAX_PLANS; plans++) {
      try {
        return attempt.get();
      } catch (StalePlanException e) {
        LOG.info("Planning again: {}", e.getMessage());
      }
    }
    return attempt.get();
  }

  /** Runs a stage that has tasks, and digs a task's exception out of the engine's wrappers. */
  private static <T> List<T> run(int tasks, Callable<List<T>> stage) {
    try {
      return tasks == 0 ? List.of() : stage.call();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new CancelledException("the thread was interrupted");
    } catch (Exception e) {
      Throwable cause = e;
      for (int depth = 0; cause != null && depth < MAX_CAUSE_DEPTH; depth++) {
        if (cause instanceof LanceIndexerException) {
          throw (LanceIndexerException) cause;
        }
        cause = cause.getCause();
      }
      throw e instanceof RuntimeException
          ? (RuntimeException) e
          : new LanceIndexerException("the engine failed: " + e.getMessage(), e);
    }
  }
}
