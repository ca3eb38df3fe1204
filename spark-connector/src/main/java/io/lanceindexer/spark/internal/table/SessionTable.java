package io.lanceindexer.spark.internal.table;

import io.lanceindexer.TableLocation;
import io.lanceindexer.TableSettings;
import io.lanceindexer.spark.internal.hadoop.HadoopStorage;
import io.lanceindexer.spark.internal.task.Cores;
import java.util.Optional;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.apache.spark.SparkContext;
import org.apache.spark.sql.SparkSession;
import org.jspecify.annotations.Nullable;

/** A table and its settings in one session. Immutable. */
public final class SessionTable {
  private static final long TASK_MEMORY_BUDGET = 256L << 20;

  private final SparkSession spark;

  /** What the user wrote, until a catalog says whether that is a location or a name. */
  private final @Nullable String text;

  // Both are asked anew for each stage, because the cluster and the session's settings change.
  private final Supplier<TableSettings> source;
  private final Function<TableSettings, TableSettings> changes;

  private SessionTable(
      SparkSession spark,
      @Nullable String text,
      Supplier<TableSettings> source,
      Function<TableSettings, TableSettings> changes) {
    this.spark = spark;
    this.text = text;
    this.source = source;
    this.changes = changes;
    // Asking now refuses a wrong setting where it was given.
    settings();
  }

  public static SessionTable at(SparkSession spark, String location) {
    return new SessionTable(spark, location, () -> TableSettings.of(location), Function.identity());
  }

  public static SessionTable named(SparkSession spark, TableName name) {
    return new SessionTable(spark, null, name.source(spark), Function.identity())
        .withOptionsOfCatalog(name.catalog());
  }

  public SessionTable withOptionsOfCatalog(String catalog) {
    return new SessionTable(
        spark,
        null,
        text == null ? source : TableName.inCatalog(spark, catalog, text).source(spark),
        changes.andThen(earlier -> new CatalogOptions(spark, catalog).applyTo(earlier)));
  }

  public SessionTable with(UnaryOperator<TableSettings> change) {
    return new SessionTable(spark, text, source, changes.andThen(change));
  }

  public SparkSession spark() {
    return spark;
  }

  /** Without Hadoop's. Nothing is read, and no catalog is asked. */
  public TableSettings settings() {
    SparkContext context = spark.sparkContext();
    int slots = Cores.slots(context.getConf(), context.defaultParallelism());
    return changes.apply(source.get().taskMemoryBudget(TASK_MEMORY_BUDGET).workers(slots));
  }

  /**
   * Begins an action or a query, by asking the catalog where a named table is now. The result gives
   * the settings as they are at each moment.
   */
  public Supplier<TableAccess> locate() {
    requireSecretsHidden();
    leaseOf(settings()).ifPresent(Lease::locate);
    return this::access;
  }

  private TableAccess access() {
    requireSecretsHidden();
    TableSettings settings = settings();
    Lease lease = leaseOf(settings).orElse(null);
    if (lease == null) {
      return new TableAccess(settings, hadoop(settings.uri()));
    }
    TableLocation location = lease.last();
    TableSettings inTasks = settings.forWorkers(location, LeaseEndpoint.supplierOf(lease));
    // The driver too lives on the lease, unless only the catalog knows and makes the versions.
    TableSettings onDriver = location.isManaged() ? settings : inTasks;
    return new TableAccess(onDriver, inTasks, lease.id, hadoop(location.uri()));
  }

  private static Optional<Lease> leaseOf(TableSettings settings) {
    return settings
        .namespace()
        .map(namespace -> namespace.storageOptions(settings.storageOptions()))
        .map(namespace -> Lease.of(namespace, settings.name().orElseThrow()));
  }

  private HadoopStorage hadoop(String uri) {
    return new HadoopStorage(uri, () -> spark.sessionState().newHadoopConf());
  }

  private void requireSecretsHidden() {
    SessionSecrets.requireHidden(spark.sparkContext().getConf(), CatalogOptions.settingsOf(spark));
  }
}
