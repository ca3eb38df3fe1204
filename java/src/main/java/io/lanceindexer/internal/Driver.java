package io.lanceindexer.internal;

import io.lanceindexer.CancelledException;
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
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Takes a request through the stages on any {@link Engine}. It runs one request at a time. */
public final class Driver {
  private static final Logger LOG = LoggerFactory.getLogger(Driver.class);
  private static final int MAX_PLANS = 5;
  private static final int MAX_CAUSE_DEPTH = 32;

  private final DistributedIndexBuilder table;
  private final Stages stages;
  private final Engine engine;
  private final StageProgress progress;

  /** A driver that plans and commits on {@code table}, and leaves the rest to {@code engine}. */
  public Driver(DistributedIndexBuilder table, Engine engine, ProgressListener listener) {
    this.table = table;
    this.stages = Stages.of(table);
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
          byte[] plan = planning(() -> stages.planVerify(name));
          int count = stages.checkCount(plan);
          progress.start(Stage.VERIFY, count, count);
          List<byte[]> checks =
              run(
                  Stage.VERIFY,
                  below(count),
                  (worker, check) -> Stages.of(worker).runCheck(plan, check));
          progress.complete(Stage.VERIFY);
          return stages.concludeVerify(plan, checks);
        });
  }

  private SavedBuild build(Request request) {
    Plan plan = planning(() -> plan(request));
    progress.planned(plan);
    Remaining left = table.remaining(plan);
    if (!left.built().isEmpty() || !left.merged().isEmpty()) {
      LOG.info(
          "Resuming {}: {} of {} partitions are left",
          plan.indexName(),
          left.partitions().size(),
          plan.partitionCount());
    }
    return new SavedBuild(plan, merge(plan, left, buildPartitions(plan, left)));
  }

  private Plan plan(Request request) {
    byte[] draft = stages.draft(request, engine.sorts());
    for (int tasks = stages.draftTaskCount(draft);
        tasks > 0;
        tasks = stages.draftTaskCount(draft)) {
      draft = stages.advanceDraft(draft, train(draft, below(tasks)));
    }
    return stages.planOfDraft(draft);
  }

  /** These tasks go uncounted, because nobody knows beforehand how many rounds there are. */
  private List<byte[]> train(byte[] draft, List<Integer> tasks) {
    Engine.Task<Integer> train = (worker, task) -> Stages.of(worker).runDraftTask(draft, task);
    return unwrapped(() -> engine.run("train", tasks, train, () -> {}));
  }

  /** Gives the results of all partitions that a merge still needs, by their numbers. */
  private Map<Integer, PartitionResult> buildPartitions(Plan plan, Remaining left) {
    progress.start(Stage.SPLIT, left.splits().size(), plan.splitCount());
    progress.startAfterSplits(left.partitions().size(), plan.partitionCount());
    Map<Integer, PartitionResult> built = new HashMap<>();
    Consumer<PartitionResult> keep = result -> built.put(result.partition(), result);
    left.built().forEach(keep);
    if (!left.splits().isEmpty()) {
      unwrapped(() -> engine.shuffle(plan, left, progress)).forEach(keep);
    }
    progress.complete(Stage.SPLIT);

    // After a shuffle these are the partitions that got no row. The merge counts the rows.
    List<Integer> rest = new ArrayList<>(left.partitions());
    rest.removeIf(built::containsKey);
    Engine.Task<Integer> build =
        (worker, partition) ->
            plan.splitCount() == 0
                ? worker.buildDistributedIndex(plan, partition).toBytes()
                : worker
                    .buildDistributedIndex(plan, partition, Collections.emptyIterator())
                    .toBytes();
    run(Stage.BUILD, rest, build).stream().map(PartitionResult::fromBytes).forEach(keep);
    progress.complete(Stage.BUILD);
    return built;
  }

  private List<SegmentResult> merge(
      Plan plan, Remaining left, Map<Integer, PartitionResult> built) {
    progress.start(Stage.MERGE, left.segments().size(), plan.segmentCount());
    List<Merge> merges = new ArrayList<>();
    for (int segment : left.segments()) {
      merges.add(
          new Merge(
              segment,
              plan.partitionsOf(segment).stream().map(built::get).toArray(PartitionResult[]::new)));
    }
    List<SegmentResult> segments = new ArrayList<>(left.merged());
    run(Stage.MERGE, merges, (worker, merge) -> merge.run(worker, plan))
        .forEach(result -> segments.add(SegmentResult.fromBytes(result)));
    progress.complete(Stage.MERGE);
    return segments;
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

  private static List<Integer> below(int count) {
    return IntStream.range(0, count).boxed().collect(Collectors.toList());
  }

  private <I extends Serializable> List<byte[]> run(
      Stage stage, List<I> inputs, Engine.Task<I> task) {
    String name = stage.name().toLowerCase(Locale.ROOT);
    return inputs.isEmpty()
        ? List.of()
        : unwrapped(() -> engine.run(name, inputs, task, () -> progress.finished(stage)));
  }

  /** Calls the engine, and digs a task's exception out of its wrappers. */
  private static <T> T unwrapped(Callable<T> stage) {
    try {
      return stage.call();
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

  /** A segment with its own partitions, so that no task carries those of the others. */
  private static final class Merge implements Serializable {
    private static final long serialVersionUID = 1L;

    private final int segment;
    private final PartitionResult[] partitions;

    Merge(int segment, PartitionResult[] partitions) {
      this.segment = segment;
      this.partitions = partitions;
    }

    byte[] run(DistributedIndexBuilder worker, Plan plan) {
      return worker.mergeMetadata(plan, segment, List.of(partitions)).toBytes();
    }
  }
}
