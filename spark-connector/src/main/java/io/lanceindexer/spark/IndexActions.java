package io.lanceindexer.spark;

import io.lanceindexer.Cleaned;
import io.lanceindexer.Committed;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.IndexInfo;
import io.lanceindexer.Request;
import io.lanceindexer.Search;
import io.lanceindexer.StorageException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.Upkeep;
import io.lanceindexer.Verdict;
import io.lanceindexer.internal.engine.Driver;
import io.lanceindexer.internal.engine.FirstRound;
import io.lanceindexer.internal.engine.Progress;
import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Worker;
import io.lanceindexer.spark.internal.arrow.SparkSchemas;
import io.lanceindexer.spark.internal.build.SparkEngine;
import io.lanceindexer.spark.internal.read.PinnedTable;
import io.lanceindexer.spark.internal.search.NeighbourJoin;
import io.lanceindexer.spark.internal.search.SearchRounds;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.SessionTable;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.types.StructType;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Builds and keeps the indexes of one Lance table on a Spark cluster.
 *
 * <pre>{@code
 * IndexActions events = IndexActions.on(spark, "s3://bucket/events.lance");
 * Committed built = events.create("by_id", "id", type).replace(true).execute();
 * }</pre>
 *
 * <p>Immutable: each setter returns a copy. A failure is a {@link
 * io.lanceindexer.LanceIndexerException} of the same type whether the driver or a task met it. An
 * interrupt cancels the running job, and running the action again resumes it.
 */
public final class IndexActions {
  private static final Logger LOG = LoggerFactory.getLogger(IndexActions.class);

  private final SessionTable table;

  private IndexActions(SessionTable table) {
    this.table = table;
  }

  /** The table at a URI, or at a path that the driver and every executor share. */
  public static IndexActions on(SparkSession spark, String table) {
    return new IndexActions(SessionTable.at(spark, table));
  }

  /** Takes the options of the session's {@code LanceIndexerCatalog} of this name. */
  public IndexActions optionsOfCatalog(String catalog) {
    return new IndexActions(table.withOptionsOfCatalog(catalog));
  }

  /** Adds Lance's storage options, such as {@code aws_region}. They win over Hadoop's settings. */
  public IndexActions storageOptions(Map<String, String> options) {
    Map<String, String> added = Map.copyOf(options);
    return with(
        earlier -> {
          Map<String, String> all = new HashMap<>(earlier.storageOptions());
          all.putAll(added);
          return earlier.storageOptions(all);
        });
  }

  /** Sets how many tasks a build is sized for. The default is what the cluster runs at once. */
  public IndexActions workers(int count) {
    return with(earlier -> earlier.workers(count));
  }

  /** Sets the memory that one task may hold outside the JVM's heap, 256 MiB by default. */
  public IndexActions taskMemoryBudget(long bytes) {
    return with(earlier -> earlier.taskMemoryBudget(bytes));
  }

  /** Sets the bytes of this table's opened indexes that a process keeps, 1 GiB by default. */
  public IndexActions indexCacheSize(long bytes) {
    return with(earlier -> earlier.indexCacheSize(bytes));
  }

  private IndexActions with(UnaryOperator<TableSettings> change) {
    return new IndexActions(table.with(change));
  }

  /** A new index. Columns are written as Lance writes them: {@code position.lat}, {@code `a b`}. */
  public CreateAction create(String name, String column, String type) {
    return new CreateAction(this, IndexConfig.of(name, column, type));
  }

  /** Indexes the uncovered fragments, and rebuilds segments that hold superseded rows. */
  public UpkeepAction refresh(String name) {
    return new UpkeepAction(this, Upkeep.refresh(name));
  }

  /** Refreshes, and joins segments of about the same size. The option {@code retrain} rebuilds. */
  public UpkeepAction optimize(String name) {
    return new UpkeepAction(this, Upkeep.optimize(name));
  }

  /** Compares an index, whoever built it, with the table. A fault is reported, not thrown. */
  public Verdict verify(String name) {
    return Verdict.fromJson(onCluster(name, () -> FirstRound.ofVerify(name)));
  }

  /** The table's indexes, each with its state. */
  public List<IndexInfo> list() {
    return onDriver(DistributedIndexBuilder::list);
  }

  /** Drops an index. A build or refresh of it that is under way does not bring it back. */
  public void drop(String name) {
    table.access().checkWritable();
    onDriver(
        builder -> {
          builder.dropIndex(name);
          return name;
        });
  }

  /**
   * Removes the files of builds abandoned at least {@code olderThan} ago. Committed indexes, and
   * builds with a running task, are safe at any age.
   */
  public Cleaned clean(Duration olderThan, boolean dryRun) {
    if (!dryRun) {
      table.access().checkWritable();
    }
    return onDriver(builder -> builder.clean(olderThan, dryRun));
  }

  /**
   * Searches the latest version now, in tasks. The result is held by the driver, best first, with
   * the selected columns and then {@code _score} or {@code _distance}.
   */
  public Dataset<Row> search(Search search) {
    return new SearchRounds(table.spark(), table.access(), search).run();
  }

  /**
   * Repeats each row of {@code queries} for each of its nearest neighbours in the latest version.
   * The added struct {@code neighbour} has the selected columns and {@code _distance}.
   *
   * @param vectorColumn an array of numbers; a row in which it is null is left out
   * @param search made by {@link Search#neighbours}
   */
  public Dataset<Row> joinNeighbours(Dataset<?> queries, String vectorColumn, Search search) {
    return NeighbourJoin.of(table.access(), queries, vectorColumn, search);
  }

  PinnedTable pin() {
    return new PinnedTable(table::access);
  }

  StructType schema() {
    return SparkSchemas.of(onDriver(DistributedIndexBuilder::schema));
  }

  Committed execute(Request request) {
    table.access().checkWritable();
    Committed committed =
        Committed.fromJson(
            onCluster(
                request.name(),
                () -> FirstRound.ofBuild(request.toString(), /* engineSorts= */ true)));
    LOG.info("Finished {}", committed);
    return committed;
  }

  /**
   * A job's tasks keep the session's settings from when it began. If those were rotated under it
   * and it failed, it resumes with the new ones.
   */
  private String onCluster(String index, Supplier<Round> first) {
    while (true) {
      Map<String, String> before = table.access().settings().storageOptions();
      try {
        return onDriver(
            builder -> {
              SparkEngine engine = new SparkEngine(table.spark(), builder, table::access, index);
              return new Driver(Worker.of(builder), engine, Progress.NONE).run(first.get());
            });
      } catch (StorageException e) {
        if (before.equals(table.access().settings().storageOptions())) {
          throw e;
        }
        LOG.info("Resuming {} with changed storage options after: {}", index, e.getMessage());
      }
    }
  }

  private <T> T onDriver(OpenTable.Call<T> call) {
    try (OpenTable open = OpenTable.onDriver(table::access)) {
      return open.call(call);
    }
  }
}
