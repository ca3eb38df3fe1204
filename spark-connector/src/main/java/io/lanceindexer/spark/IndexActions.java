package io.lanceindexer.spark;

import io.lanceindexer.Cleaned;
import io.lanceindexer.Committed;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.IndexInfo;
import io.lanceindexer.Maintained;
import io.lanceindexer.Maintenance;
import io.lanceindexer.Request;
import io.lanceindexer.Search;
import io.lanceindexer.StorageException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.TableVersion;
import io.lanceindexer.Tuned;
import io.lanceindexer.Tuning;
import io.lanceindexer.Upkeep;
import io.lanceindexer.Verdict;
import io.lanceindexer.internal.engine.Driver;
import io.lanceindexer.internal.engine.FirstRound;
import io.lanceindexer.internal.engine.Progress;
import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Worker;
import io.lanceindexer.spark.internal.build.SparkEngine;
import io.lanceindexer.spark.internal.search.SearchRounds;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.SessionTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import io.lanceindexer.spark.internal.table.TableName;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import java.util.stream.Collectors;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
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

  /** Stands for the index in the names of a maintenance's jobs. */
  private static final String MAINTENANCE = "maintenance";

  private final SessionTable table;

  IndexActions(SessionTable table) {
    this.table = table;
  }

  /** The table at a URI, or at a path that the driver and every executor share. */
  public static IndexActions on(SparkSession spark, String table) {
    LanceIndexerExtensions.requireLine();
    return new IndexActions(SessionTable.at(spark, table));
  }

  /** A table of a {@code LanceIndexerCatalog}, written as in SQL: {@code lake.db.docs}. */
  public static IndexActions named(SparkSession spark, String table) {
    LanceIndexerExtensions.requireLine();
    return new IndexActions(SessionTable.named(spark, TableName.parse(spark, table)));
  }

  /**
   * Takes the options of the session's {@code LanceIndexerCatalog} of this name. If that has a
   * namespace, what {@link #on} was given is a name in it, unless it is an absolute path or a URI.
   */
  public IndexActions optionsOfCatalog(String catalog) {
    return new IndexActions(table.withOptionsOfCatalog(catalog));
  }

  /** Reads and writes a branch, which must exist. */
  public IndexActions branch(String name) {
    return with(earlier -> earlier.branch(name));
  }

  /** Searches, lists and verifies this version in place of the latest. Changes are refused. */
  public IndexActions at(TableVersion version) {
    return with(earlier -> earlier.at(version));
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

  /**
   * Builds several indexes on the cluster, with one read of their fragments and one commit. The
   * results are in the order of the requests.
   */
  public List<Committed> executeAll(List<? extends Request> requests) {
    String names = requests.stream().map(Request::name).collect(Collectors.joining(", "));
    return Committed.allFromJson(change(names, () -> FirstRound.ofBuilds(requests)));
  }

  /** Compacts the table, and brings all its indexes up to date. */
  public MaintainAction maintain() {
    return new MaintainAction(this, Maintenance.defaults());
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
    return Verdict.fromJson(onCluster(table.locate(), name, () -> FirstRound.ofVerify(name)));
  }

  /** Finds the cheapest search options with which a vector index reaches a recall. */
  public Tuned tune(Tuning request) {
    return Tuned.fromJson(
        onCluster(table.locate(), request.name(), () -> FirstRound.ofTune(request.toString())));
  }

  /** The table's indexes, each with its state. */
  public List<IndexInfo> list() {
    return onDriver(DistributedIndexBuilder::list);
  }

  /** Drops an index. A build or refresh of it that is under way does not bring it back. */
  public void drop(String name) {
    onDriver(
        locateWritable(),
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
    return onDriver(
        dryRun ? table.locate() : locateWritable(), builder -> builder.clean(olderThan, dryRun));
  }

  /**
   * Searches now, in tasks. The result is held by the driver, best first, with the selected columns
   * and then {@code _score} or {@code _distance}. A hybrid search has both, and {@code
   * _relevance_score}.
   */
  public Dataset<Row> search(Search search) {
    return new SearchRounds(table.spark(), table.locate().get(), search).run();
  }

  /**
   * Repeats each row of {@code queries} for each of its nearest neighbours. The added struct {@code
   * neighbour} has the selected columns and {@code _distance}. A row whose query is null, or that
   * has no neighbour, comes once with a null there.
   *
   * @param queryColumn an array of numbers, or a string for a {@code minhash} index
   * @param search made by {@link Search#neighbours}
   */
  public Dataset<Row> joinNeighbours(Dataset<?> queries, String queryColumn, Search search) {
    return DataFrames.of(
        queries.sparkSession(),
        NeighbourFrames.join(table, queries, queryColumn, search, /* excludeSelf= */ false));
  }

  /**
   * As {@link #joinNeighbours}, for queries that are read from this table. No row is its own
   * neighbour, and the join searches the version that they are read from.
   */
  public Dataset<Row> joinNeighboursExcludingSelf(
      Dataset<?> queries, String queryColumn, Search search) {
    return DataFrames.of(
        queries.sparkSession(),
        NeighbourFrames.join(table, queries, queryColumn, search, /* excludeSelf= */ true));
  }

  Committed execute(Request request) {
    return Committed.fromJson(
        change(
            request.name(), () -> FirstRound.ofBuild(request.toString(), /* engineSorts= */ true)));
  }

  Maintained execute(Maintenance request) {
    Supplier<Round> first = () -> FirstRound.ofMaintain(request.toString());
    return Maintained.fromJson(
        request.dryRun()
            ? onCluster(table.locate(), MAINTENANCE, first)
            : change(MAINTENANCE, first));
  }

  private String change(String index, Supplier<Round> first) {
    String report = onCluster(locateWritable(), index, first);
    LOG.info("Finished {}", report);
    return report;
  }

  private Supplier<TableAccess> locateWritable() {
    Supplier<TableAccess> access = table.locate();
    access.get().checkWritable();
    return access;
  }

  /**
   * A job's tasks keep the session's settings from when it began. If those were rotated under it
   * and it failed, it resumes with the new ones.
   */
  private String onCluster(Supplier<TableAccess> access, String index, Supplier<Round> first) {
    while (true) {
      List<Object> before = access.get().credentials();
      try {
        return onDriver(
            access,
            builder -> {
              SparkEngine engine = new SparkEngine(table.spark(), builder, access, index);
              return new Driver(Worker.of(builder), engine, Progress.NONE).run(first.get());
            });
      } catch (StorageException e) {
        if (before.equals(access.get().credentials())) {
          throw e;
        }
        LOG.info("Resuming {} with changed credentials after: {}", index, e.getMessage());
      }
    }
  }

  <T> T onDriver(OpenTable.Call<T> call) {
    return onDriver(table.locate(), call);
  }

  private static <T> T onDriver(Supplier<TableAccess> access, OpenTable.Call<T> call) {
    try (OpenTable open = OpenTable.onDriver(access)) {
      return open.call(call);
    }
  }
}
