package io.lanceindexer.spark;

import io.lanceindexer.CheckResult;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.PartitionResult;
import io.lanceindexer.Plan;
import io.lanceindexer.Remaining;
import io.lanceindexer.SegmentResult;
import io.lanceindexer.VerifyPlan;
import io.lanceindexer.internal.Engine;
import io.lanceindexer.spark.internal.StageSource;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.UUID;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.spark.SparkContext;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.types.StructType;

/** Runs each stage as a Spark job. Spark's own UI shows the progress, so no task is counted. */
final class SparkEngine implements Engine {
  private static final String JOB_DESCRIPTION = "spark.job.description";

  private final SparkSession spark;
  private final DistributedIndexBuilder table;
  private final Supplier<TableAccess> access;
  private final String index;

  SparkEngine(
      SparkSession spark,
      DistributedIndexBuilder table,
      Supplier<TableAccess> access,
      String index) {
    this.spark = spark;
    this.table = table;
    this.access = access;
    this.index = index;
  }

  @Override
  public List<PartitionResult> build(Plan plan, Remaining remaining, TaskCounter counter) {
    if (plan.splitCount() == 0) {
      return run(
          "build",
          remaining.partitions(),
          (builder, partition) -> builder.buildDistributedIndex(plan, partition).toBytes(),
          PartitionResult::fromBytes);
    }
    List<PartitionResult> built = new ArrayList<>();
    if (plan.engineSorts()) {
      StructType keys = SparkSchemas.of(table.keySchema(plan));
      for (int segment : remaining.segments()) {
        if (plan.partitionsOf(segment).stream().anyMatch(remaining::needs)) {
          KeySort sort = new KeySort(access.get(), plan, segment, keys);
          built.addAll(shuffle("scan keys", plan.splitsOf(segment), sort));
        }
      }
    } else {
      BlockShuffle blocks = new BlockShuffle(access.get(), plan, remaining.partitions());
      built.addAll(shuffle("split", remaining.splits(), blocks));
    }

    // No task builds a partition that got no row, but the merge wants a result for each.
    Set<Integer> empty = new TreeSet<>(remaining.partitions());
    built.forEach(result -> empty.remove(result.partition()));
    built.addAll(
        run(
            "build empty partitions",
            List.copyOf(empty),
            (builder, partition) ->
                builder
                    .buildDistributedIndex(plan, partition, Collections.emptyIterator())
                    .toBytes(),
            PartitionResult::fromBytes));
    return built;
  }

  @Override
  public List<SegmentResult> merge(
      Plan plan, List<Integer> segments, List<PartitionResult> partitions, TaskCounter counter) {
    Map<Integer, Merge> mergeOfPartition = new HashMap<>();
    List<Merge> merges = new ArrayList<>();
    for (int segment : segments) {
      Merge merge = new Merge(segment);
      plan.partitionsOf(segment).forEach(partition -> mergeOfPartition.put(partition, merge));
      merges.add(merge);
    }
    for (PartitionResult result : partitions) {
      Merge merge = mergeOfPartition.get(result.partition());
      if (merge != null) {
        merge.partitions.add(result);
      }
    }
    return run(
        "merge",
        merges,
        (builder, merge) -> builder.mergeMetadata(plan, merge.segment, merge.partitions).toBytes(),
        SegmentResult::fromBytes);
  }

  @Override
  public List<CheckResult> check(VerifyPlan plan, TaskCounter counter) {
    return run(
        "verify",
        IntStream.range(0, plan.checkCount()).boxed().collect(Collectors.toList()),
        (builder, check) -> builder.runCheck(plan, check).toBytes(),
        CheckResult::fromBytes);
  }

  private <I extends Serializable, R> List<R> run(
      String stage, List<I> inputs, ResultReaders.Work<I> work, Function<byte[], R> decode) {
    if (inputs.isEmpty()) {
      return List.of();
    }
    StageScan scan = new StageScan(named(stage), inputs, new ResultReaders<>(access.get(), work));
    return job(scan.name(), scan, Dataset::collectAsList).stream()
        .map(row -> decode.apply(row.getAs(0)))
        .collect(Collectors.toList());
  }

  private <S extends StageScan.Readers & StageWrite.Writers> List<PartitionResult> shuffle(
      String stage, List<Integer> splits, S path) {
    StageScan scan = new StageScan(named(stage), splits, path);
    StageWrite write = new StageWrite(named("build"), path.schema(), path);
    return job(named(stage + " and build"), scan, rows -> StageSource.write(rows, write)).results();
  }

  /** Spark leaves a job running when the thread that waits for it is interrupted. This does not. */
  private <T> T job(String description, StageScan scan, Function<Dataset<Row>, T> query) {
    SparkContext context = spark.sparkContext();
    String callersDescription = context.getLocalProperty(JOB_DESCRIPTION);
    String tag = "lance-indexer-" + UUID.randomUUID();
    context.setJobDescription(description);
    context.addJobTag(tag);
    try {
      return StageSource.read(spark, scan, query);
    } catch (Exception e) {
      if (!context.isStopped()) {
        context.cancelJobsWithTag(tag);
      }
      throw e;
    } finally {
      context.removeJobTag(tag);
      context.setJobDescription(callersDescription);
    }
  }

  private String named(String stage) {
    return "Lance index " + index + ": " + stage;
  }

  /** A segment with its own partitions, so that no task carries those of the others. */
  private static final class Merge implements Serializable {
    private static final long serialVersionUID = 1L;

    private final int segment;
    private final List<PartitionResult> partitions = new ArrayList<>();

    Merge(int segment) {
      this.segment = segment;
    }
  }
}
