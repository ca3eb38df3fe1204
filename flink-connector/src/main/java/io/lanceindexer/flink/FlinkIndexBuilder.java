package io.lanceindexer.flink;

import io.lanceindexer.Committed;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Maintained;
import io.lanceindexer.Maintenance;
import io.lanceindexer.Request;
import io.lanceindexer.Search;
import io.lanceindexer.TableSettings;
import io.lanceindexer.Tuned;
import io.lanceindexer.Tuning;
import io.lanceindexer.Verdict;
import io.lanceindexer.flink.internal.batch.FlinkEngine;
import io.lanceindexer.flink.internal.storage.FileSystemSettings;
import io.lanceindexer.internal.engine.Driver;
import io.lanceindexer.internal.engine.FirstRound;
import io.lanceindexer.internal.engine.Progress;
import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Worker;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * Maintains an existing table, and builds, verifies and searches its indexes, with Flink batch
 * jobs.
 *
 * <pre>{@code
 * FlinkIndexBuilder.of(TableSettings.of(uri).workers(32).taskMemoryBudget(256 << 20))
 *     .execute(IndexConfig.of("by_id", "id", type));
 * }</pre>
 *
 * <p>The calling program plans and commits, and waits for the jobs that run the other stages. They
 * go to the cluster that {@code StreamExecutionEnvironment.getExecutionEnvironment} names. The
 * settings of Flink's file system for the table's store apply, unless storage options replace them.
 */
public final class FlinkIndexBuilder {
  private final TableSettings settings;
  private final Configuration configuration;

  private FlinkIndexBuilder(TableSettings settings, Configuration configuration) {
    this.settings = settings;
    this.configuration = new Configuration(configuration);
  }

  /** A builder whose jobs have a parallelism of at most {@link TableSettings#workers()}. */
  public static FlinkIndexBuilder of(TableSettings settings) {
    return of(settings, new Configuration());
  }

  /** As {@link #of(TableSettings)}, with Flink options for the jobs. */
  public static FlinkIndexBuilder of(TableSettings settings, Configuration configuration) {
    return new FlinkIndexBuilder(settings, configuration);
  }

  /**
   * Creates, refreshes or optimizes an index. It reuses what an earlier run finished, and rebuilds
   * the segments that other writers change meanwhile. An interrupt cancels the running job.
   */
  public Committed execute(Request request) {
    return Committed.fromJson(
        drive(
            "index " + request.name(),
            () -> FirstRound.ofBuild(request.toString(), /* engineSorts= */ true)));
  }

  /** As {@link #execute}, for several indexes in one pass over the table and one commit. */
  public List<Committed> executeAll(List<? extends Request> requests) {
    String names = requests.stream().map(Request::name).collect(Collectors.joining(", "));
    return Committed.allFromJson(drive("indexes " + names, () -> FirstRound.ofBuilds(requests)));
  }

  /** Compacts the table, brings all its indexes up to date, and removes old versions if asked. */
  public Maintained maintain(Maintenance request) {
    return Maintained.fromJson(
        drive("table " + settings, () -> FirstRound.ofMaintain(request.toString())));
  }

  /** Finds the cheapest search options with which a vector index reaches a recall. */
  public Tuned tune(Tuning request) {
    return Tuned.fromJson(
        drive("index " + request.name(), () -> FirstRound.ofTune(request.toString())));
  }

  /** Compares an index, whoever built it, with the table. */
  public Verdict verify(String name) {
    return Verdict.fromJson(drive("index " + name, () -> FirstRound.ofVerify(name)));
  }

  /**
   * Searches in batch jobs. This program fetches the best rows, in the Arrow types that every
   * engine has. The caller closes the reader.
   */
  public ArrowReader search(Search search, BufferAllocator allocator) {
    return drive(
        "index " + search.index(),
        () -> FirstRound.ofSearch(search.toString()),
        (worker, last) -> worker.finishQuery(last, allocator));
  }

  private String drive(String subject, Supplier<Round> first) {
    return drive(subject, first, Worker::finish);
  }

  private <T> T drive(String subject, Supplier<Round> first, BiFunction<Worker, Round, T> finish) {
    ReadableConfig flink =
        StreamExecutionEnvironment.getExecutionEnvironment(new Configuration(configuration))
            .getConfiguration();
    TableSettings completed = FileSystemSettings.apply(settings, flink);
    try (DistributedIndexBuilder table = completed.open()) {
      FlinkEngine engine = new FlinkEngine(completed, configuration, subject);
      Worker worker = Worker.of(table);
      return new Driver(worker, engine, Progress.NONE)
          .run(first.get(), last -> finish.apply(worker, last));
    }
  }
}
