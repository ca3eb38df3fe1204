package io.lanceindexer.flink.internal.batch;

import io.lanceindexer.Block;
import io.lanceindexer.BlockIterator;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.PartitionResult;
import io.lanceindexer.Plan;
import io.lanceindexer.Remaining;
import io.lanceindexer.TableSettings;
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
  private final TableSettings settings;
  private final Configuration configuration;
  private final String index;

  /** An engine whose jobs carry the name of {@code index}. */
  public FlinkEngine(TableSettings settings, Configuration configuration, String index) {
    this.settings = settings;
    this.configuration = configuration;
    this.index = index;
  }

  @Override
  public <I extends Serializable> List<byte[]> run(
      String name, List<I> inputs, Task<I> task, Runnable onFinished) throws Exception {
    List<I> shipped = List.copyOf(inputs);
    List<Integer> positions =
        IntStream.range(0, inputs.size()).boxed().collect(Collectors.toList());
    return newJob(name).runEach(positions, (table, at) -> task.run(table, shipped.get(at)));
  }

  @Override
  public List<PartitionResult> shuffle(Plan plan, Remaining remaining, TaskCounter counter)
      throws Exception {
    return plan.engineSorts() ? buildFromSorted(plan, remaining) : buildFromRuns(plan, remaining);
  }

  private BatchJob newJob(String stage) {
    return new BatchJob(settings, configuration, "Lance index " + index + ": " + stage);
  }

  private List<PartitionResult> buildFromRuns(Plan plan, Remaining remaining) throws Exception {
    BatchJob job = newJob("build");
    TypeInformation<Tuple2<Integer, byte[]>> blocks =
        Types.TUPLE(Types.INT, Types.PRIMITIVE_ARRAY(Types.BYTE));
    job.produce(
            "Split",
            remaining.splits(),
            blocks,
            (table, split, out) -> cut(table, plan, remaining, split, out))
        .partitionCustom(
            (Integer partition, int subtasks) -> partition % subtasks, block -> block.f0)
        .transform("Build", Types.VOID, new RunsBuilder(settings, plan))
        .setParallelism(job.parallelismFor(remaining.partitions()));
    return job.run();
  }

  private static void cut(
      DistributedIndexBuilder table,
      Plan plan,
      Remaining remaining,
      int split,
      Collector<Tuple2<Integer, byte[]>> out) {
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
        newJob("sample keys")
            .runEach(remaining.splits(), (table, split) -> KeyRanges.sample(table, plan, split));
    KeyRanges ranges = new KeyRanges(plan, samples);

    BatchJob job = newJob("build");
    int parallelism = job.parallelismFor(remaining.partitions());
    TypeInformation<Tuple1<String>> type = Types.TUPLE(Types.STRING);
    DataStream<Tuple1<String>> rows =
        job.produce(
            "Scan",
            remaining.splits(),
            type,
            (table, split, out) ->
                SortKeys.scan(
                    table,
                    plan,
                    split,
                    key -> out.collect(Tuple1.of(SortKeys.in(ranges.find(split, key), key)))));
    rows.partitionCustom(
            (Integer partition, int subtasks) -> partition % subtasks,
            row -> SortKeys.partition(row.f0))
        .fullWindowPartition()
        .sortPartition("f0", Order.ASCENDING)
        .setParallelism(parallelism)
        .transform("Build", Types.VOID, new SortedBuilder(settings, plan))
        .setParallelism(parallelism);
    return job.run();
  }
}
