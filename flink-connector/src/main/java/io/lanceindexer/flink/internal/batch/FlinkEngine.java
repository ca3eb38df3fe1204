package io.lanceindexer.flink.internal.batch;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Plan;
import io.lanceindexer.TableSettings;
import io.lanceindexer.internal.engine.Blocks;
import io.lanceindexer.internal.engine.Engine;
import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Task;
import io.lanceindexer.internal.engine.Worker;
import io.lanceindexer.internal.jni.NativeBlock;
import java.util.List;
import java.util.Map;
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

/** Runs each round as a batch job. */
@SuppressWarnings("serial") // Flink ships lambdas that call this package's methods.
public final class FlinkEngine implements Engine {
  private final TableSettings settings;
  private final Configuration configuration;
  private final String subject;

  /** An engine whose jobs are named after {@code subject}, such as "index by_id". */
  public FlinkEngine(TableSettings settings, Configuration configuration, String subject) {
    this.settings = settings;
    this.configuration = configuration;
    this.subject = subject;
  }

  @Override
  public List<byte[]> run(Round round, List<Task> tasks, Runnable onTask) throws Exception {
    List<Task> shipped = List.copyOf(tasks);
    List<Integer> positions = IntStream.range(0, tasks.size()).boxed().collect(Collectors.toList());
    return newJob(round.name())
        .runEach(positions, (table, at) -> Worker.of(table).run(round, shipped.get(at)));
  }

  @Override
  public Map<Integer, byte[]> shuffle(Round round, Runnable onSplit, Runnable onTask)
      throws Exception {
    Plan plan = round.plan().map(Plan::fromBytes).filter(Plan::engineSorts).orElse(null);
    List<Tuple2<Integer, byte[]>> results =
        plan == null ? moveBlocks(round) : sortKeys(round, plan);
    return results.stream().collect(Collectors.toMap(result -> result.f0, result -> result.f1));
  }

  private BatchJob newJob(String stage) {
    return new BatchJob(settings, configuration, "Lance " + subject + ": " + stage);
  }

  private List<Tuple2<Integer, byte[]>> moveBlocks(Round round) throws Exception {
    BatchJob job = newJob("build");
    TypeInformation<Tuple2<Integer, byte[]>> blocks =
        Types.TUPLE(Types.INT, Types.PRIMITIVE_ARRAY(Types.BYTE));
    job.produce(
            "Split", round.splits(), blocks, (table, split, out) -> cut(table, round, split, out))
        .partitionCustom(
            (Integer partition, int subtasks) -> partition % subtasks, block -> block.f0)
        .transform("Build", Types.VOID, new RunsBuilder(settings, round))
        .setParallelism(job.parallelismFor(round.taskNumbers()));
    return job.run();
  }

  private static void cut(
      DistributedIndexBuilder table,
      Round round,
      int split,
      Collector<Tuple2<Integer, byte[]>> out) {
    try (Blocks blocks = Worker.of(table).split(round, split)) {
      for (NativeBlock block = blocks.next(); block != null; block = blocks.next()) {
        out.collect(Tuple2.of(block.task(), block.bytes()));
      }
    }
  }

  /** DataStream has no range partitioner, so a first job samples the keys for the bounds. */
  private List<Tuple2<Integer, byte[]>> sortKeys(Round round, Plan plan) throws Exception {
    List<KeyRanges.Sample> samples =
        newJob("sample keys")
            .runEach(round.splits(), (table, split) -> KeyRanges.sample(table, plan, split));
    KeyRanges ranges = new KeyRanges(plan, samples);

    BatchJob job = newJob("build");
    int parallelism = job.parallelismFor(round.taskNumbers());
    TypeInformation<Tuple1<String>> type = Types.TUPLE(Types.STRING);
    DataStream<Tuple1<String>> rows =
        job.produce(
            "Scan",
            round.splits(),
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
