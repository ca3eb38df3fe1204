package io.lanceindexer.flink.internal.batch;

import io.lanceindexer.Block;
import io.lanceindexer.BlockIterator;
import io.lanceindexer.CheckResult;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.PartitionResult;
import io.lanceindexer.Plan;
import io.lanceindexer.Remaining;
import io.lanceindexer.SegmentResult;
import io.lanceindexer.TableSettings;
import io.lanceindexer.VerifyPlan;
import io.lanceindexer.internal.Engine;
import java.io.Serializable;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.flink.api.common.operators.Order;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple1;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.util.Collector;

/** Runs each parallel stage as a batch job. */
@SuppressWarnings("serial") // Flink ships lambdas that call this package's methods.
public final class FlinkEngine implements Engine {
  /** A task before the splits, which sends each partition a marker, so that none is left out. */
  private static final int MARKERS = -1;

  private final TableSettings settings;
  private final Configuration configuration;

  public FlinkEngine(TableSettings settings, Configuration configuration) {
    this.settings = settings;
    this.configuration = configuration;
  }

  @Override
  public List<PartitionResult> build(Plan plan, Remaining remaining, TaskCounter counter)
      throws Exception {
    if (plan.splitCount() == 0) {
      return each(
          "Build " + plan.indexName(),
          remaining.partitions(),
          (table, partition) -> table.buildDistributedIndex(plan, partition));
    }
    return plan.engineSorts() ? buildFromSorted(plan, remaining) : buildFromRuns(plan, remaining);
  }

  @Override
  public List<SegmentResult> merge(
      Plan plan, List<Integer> segments, List<PartitionResult> partitions, TaskCounter counter)
      throws Exception {
    return each(
        "Merge " + plan.indexName(),
        segments,
        (table, segment) -> table.mergeMetadata(plan, segment, partitions));
  }

  @Override
  public List<CheckResult> check(VerifyPlan plan, TaskCounter counter) throws Exception {
    List<Integer> checks =
        IntStream.range(0, plan.checkCount()).boxed().collect(Collectors.toList());
    return each("Verify", checks, (table, check) -> table.runCheck(plan, check));
  }

  private <T extends Serializable> List<T> each(
      String name, List<Integer> tasks, BatchJob.Task<T> task) throws Exception {
    return new BatchJob(settings, configuration).runEach(name, tasks, task);
  }

  private List<PartitionResult> buildFromRuns(Plan plan, Remaining remaining) throws Exception {
    BatchJob job = new BatchJob(settings, configuration);
    TypeInformation<Tuple2<Integer, byte[]>> blocks =
        Types.TUPLE(Types.INT, Types.PRIMITIVE_ARRAY(Types.BYTE));
    job.produce(
            "Split",
            withMarkers(remaining.splits()),
            blocks,
            (table, split, out) -> cut(table, plan, remaining, split, out))
        .partitionCustom(
            (Integer partition, int subtasks) -> partition % subtasks, block -> block.f0)
        .transform("Build", Types.VOID, new RunsBuilder(settings, plan))
        .setParallelism(job.parallelismFor(remaining.partitions()));
    return job.run("Build " + plan.indexName());
  }

  private static void cut(
      DistributedIndexBuilder table,
      Plan plan,
      Remaining remaining,
      int split,
      Collector<Tuple2<Integer, byte[]>> out) {
    if (split == MARKERS) {
      remaining.partitions().forEach(partition -> out.collect(Tuple2.of(partition, new byte[0])));
      return;
    }
    try (BlockIterator blocks = table.split(plan, split)) {
      while (blocks.hasNext()) {
        Block block = blocks.next();
        if (remaining.needs(block.partition())) {
          out.collect(Tuple2.of(block.partition(), block.bytes()));
        }
      }
    }
  }

  /** DataStream has no range partitioner, so a first job samples the keys for the bounds. */
  private List<PartitionResult> buildFromSorted(Plan plan, Remaining remaining) throws Exception {
    List<KeyRanges.Sample> samples =
        each(
            "Sample " + plan.indexName(),
            remaining.splits(),
            (table, split) -> KeyRanges.sample(table, plan, split));
    KeyRanges ranges = new KeyRanges(plan, samples);

    BatchJob job = new BatchJob(settings, configuration);
    int parallelism = job.parallelismFor(remaining.partitions());
    TypeInformation<Tuple1<String>> type = Types.TUPLE(Types.STRING);
    DataStream<Tuple1<String>> rows =
        job.produce(
            "Scan",
            withMarkers(remaining.splits()),
            type,
            (table, split, out) -> {
              if (split == MARKERS) {
                remaining.partitions().forEach(p -> out.collect(Tuple1.of(SortKeys.in(p, ""))));
              } else {
                SortKeys.scan(
                    table,
                    plan,
                    split,
                    key -> out.collect(Tuple1.of(SortKeys.in(ranges.find(split, key), key))));
              }
            });
    rows.partitionCustom(
            (Integer partition, int subtasks) -> partition % subtasks,
            row -> SortKeys.partition(row.f0))
        .fullWindowPartition()
        .sortPartition("f0", Order.ASCENDING)
        .setParallelism(parallelism)
        .transform("Build", Types.VOID, new SortedBuilder(settings, plan))
        .setParallelism(parallelism);
    return job.run("Build " + plan.indexName());
  }

  private static List<Integer> withMarkers(List<Integer> splits) {
    return IntStream.concat(splits.stream().mapToInt(Integer::intValue), IntStream.of(MARKERS))
        .boxed()
        .collect(Collectors.toList());
  }
}
