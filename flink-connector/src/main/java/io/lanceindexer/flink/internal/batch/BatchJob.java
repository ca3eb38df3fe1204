package io.lanceindexer.flink.internal.batch;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.internal.storage.FileSystemSettings;
import java.io.IOException;
import java.io.Serializable;
import java.util.List;
import org.apache.flink.api.common.RuntimeExecutionMode;
import org.apache.flink.api.common.accumulators.ListAccumulator;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.functions.RuntimeContext;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.operators.StreamingRuntimeContext;
import org.apache.flink.util.Collector;

/** One batch job over numbered tasks. Its results come back in an accumulator. */
final class BatchJob {
  private static final String RESULTS = "lance-indexer-results";

  /** A task with one result. */
  @FunctionalInterface
  interface Task<T> extends Serializable {
    T run(DistributedIndexBuilder table, int number) throws IOException;
  }

  /** A task that sends records to the next operator. */
  @FunctionalInterface
  interface Producer<T> extends Serializable {
    void run(DistributedIndexBuilder table, int number, Collector<T> out) throws IOException;
  }

  private final TableSettings settings;
  private final String name;
  private final StreamExecutionEnvironment environment;

  BatchJob(TableSettings settings, Configuration configuration, String name) {
    this.settings = settings;
    this.name = name;
    environment =
        StreamExecutionEnvironment.getExecutionEnvironment(new Configuration(configuration));
    environment.setRuntimeMode(RuntimeExecutionMode.BATCH);
  }

  /** Adds a result of the job. Flink keeps those of the one attempt of a subtask that counts. */
  static void report(RuntimeContext context, Serializable result) {
    if (context.getAccumulator(RESULTS) == null) {
      context.addAccumulator(RESULTS, new ListAccumulator<Serializable>());
    }
    context.getAccumulator(RESULTS).add(result);
  }

  int parallelismFor(List<Integer> tasks) {
    return Math.min(settings.workers(), tasks.size());
  }

  <T> DataStream<T> produce(
      String operator, List<Integer> tasks, TypeInformation<T> type, Producer<T> producer) {
    return add(operator, tasks, type, new Producing<>(settings, producer));
  }

  <T extends Serializable> List<T> runEach(List<Integer> tasks, Task<T> task) throws Exception {
    add("Run", tasks, Types.VOID, new Reporting(settings, task));
    return run();
  }

  private <T> DataStream<T> add(
      String operator, List<Integer> tasks, TypeInformation<T> type, OnTable<T> function) {
    int[] numbers = tasks.stream().mapToInt(Integer::intValue).toArray();
    int parallelism = parallelismFor(tasks);
    return environment
        .fromSequence(0, numbers.length - 1)
        .setParallelism(1)
        .map(position -> numbers[position.intValue()], Types.INT)
        .setParallelism(1)
        .rebalance()
        .flatMap(function, type)
        .name(operator)
        .setParallelism(parallelism);
  }

  /** Runs the job to its end, or cancels it on an interrupt. */
  @SuppressWarnings("FutureReturnValueIgnored") // An interrupted caller does not wait.
  <T> List<T> run() throws Exception {
    JobClient job = environment.executeAsync(name);
    try {
      List<T> results = job.getJobExecutionResult().get().getAccumulatorResult(RESULTS);
      return results == null ? List.of() : results;
    } catch (InterruptedException e) {
      job.cancel();
      throw e;
    }
  }

  @SuppressWarnings("NullAway.Init") // Flink calls open.
  private abstract static class OnTable<T> extends RichFlatMapFunction<Integer, T> {
    private static final long serialVersionUID = 1L;

    private final TableSettings settings;
    transient DistributedIndexBuilder table;

    OnTable(TableSettings settings) {
      this.settings = settings;
    }

    @Override
    public void open(OpenContext context) {
      StreamingRuntimeContext runtime = (StreamingRuntimeContext) getRuntimeContext();
      FileSystemSettings.requireApplied(
          settings, runtime.getTaskManagerRuntimeInfo().getConfiguration());
      table = settings.open();
    }

    @Override
    public void close() {
      if (table != null) {
        table.close();
      }
    }
  }

  private static final class Producing<T> extends OnTable<T> {
    private static final long serialVersionUID = 1L;

    private final Producer<T> producer;

    Producing(TableSettings settings, Producer<T> producer) {
      super(settings);
      this.producer = producer;
    }

    @Override
    public void flatMap(Integer number, Collector<T> out) throws IOException {
      producer.run(table, number, out);
    }
  }

  private static final class Reporting extends OnTable<Void> {
    private static final long serialVersionUID = 1L;

    private final Task<? extends Serializable> task;

    Reporting(TableSettings settings, Task<? extends Serializable> task) {
      super(settings);
      this.task = task;
    }

    @Override
    public void flatMap(Integer number, Collector<Void> out) throws IOException {
      report(getRuntimeContext(), task.run(table, number));
    }
  }
}
