package io.lanceindexer.spark.internal.table;

import io.lanceindexer.TableSettings;
import io.lanceindexer.spark.internal.hadoop.HadoopStorage;
import io.lanceindexer.spark.internal.task.Cores;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.apache.spark.SparkContext;
import org.apache.spark.sql.SparkSession;

/** A table's location and settings in one session. Immutable. */
public final class SessionTable {
  private static final long TASK_MEMORY_BUDGET = 256L << 20;

  private final SparkSession spark;
  private final String uri;

  /** Asked anew for each stage, because the cluster and the session's settings change. */
  private final Supplier<TableSettings> settings;

  private SessionTable(SparkSession spark, Supplier<TableSettings> settings) {
    this.spark = spark;
    this.settings = settings;
    // Asking now also refuses a wrong setting where it was given.
    this.uri = settings.get().uri();
  }

  public static SessionTable at(SparkSession spark, String location) {
    TableSettings defaults = TableSettings.of(location).taskMemoryBudget(TASK_MEMORY_BUDGET);
    SparkContext context = spark.sparkContext();
    return new SessionTable(
        spark,
        () -> defaults.workers(Cores.slots(context.getConf(), context.defaultParallelism())));
  }

  public SessionTable withOptionsOfCatalog(String catalog) {
    return with(earlier -> CatalogOptions.applyTo(earlier, spark, catalog));
  }

  public SessionTable with(UnaryOperator<TableSettings> change) {
    return new SessionTable(spark, () -> change.apply(settings.get()));
  }

  public SparkSession spark() {
    return spark;
  }

  /** The settings as they are now. */
  public TableAccess access() {
    SessionSecrets.requireHidden(spark.sparkContext().getConf(), CatalogOptions.settingsOf(spark));
    return new TableAccess(
        settings.get(), new HadoopStorage(uri, () -> spark.sessionState().newHadoopConf()));
  }
}
