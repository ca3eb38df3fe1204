package io.lanceindexer.spark.internal.build;

import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.connector.catalog.Table;
import org.apache.spark.sql.connector.catalog.TableProvider;
import org.apache.spark.sql.connector.expressions.Transform;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/**
 * Hands Spark the table objects that stand for a build's stages.
 *
 * <p>Spark shows a source's options in plans, so the only option is a handle for an object that is
 * registered on the driver. The source has no short name, and cannot clash with another
 * connector's.
 */
public final class StageSource implements TableProvider {
  private static final String FORMAT = StageSource.class.getName();
  private static final String HANDLE = "handle";
  private static final Map<String, Table> REGISTERED = new ConcurrentHashMap<>();

  /** Spark calls this. */
  public StageSource() {}

  /** Runs {@code query} on the rows of {@code scan}. */
  public static <T> T read(SparkSession spark, Table scan, Function<Dataset<Row>, T> query) {
    return withHandle(
        scan, handle -> query.apply(spark.read().format(FORMAT).option(HANDLE, handle).load()));
  }

  /** Sends {@code rows} to {@code write}, and returns it once it has committed. */
  public static <W extends Table> W write(Dataset<Row> rows, W write) {
    return withHandle(
        write,
        handle -> {
          rows.write().format(FORMAT).option(HANDLE, handle).mode("append").save();
          return write;
        });
  }

  private static <T> T withHandle(Table table, Function<String, T> use) {
    String handle = UUID.randomUUID().toString();
    REGISTERED.put(handle, table);
    try {
      return use.apply(handle);
    } finally {
      REGISTERED.remove(handle);
    }
  }

  @Override
  @SuppressWarnings("deprecation")
  public StructType inferSchema(CaseInsensitiveStringMap options) {
    return registered(options).schema();
  }

  @Override
  public Table getTable(StructType schema, Transform[] partitioning, Map<String, String> options) {
    return registered(options);
  }

  private static Table registered(Map<String, String> options) {
    Table table = REGISTERED.get(options.getOrDefault(HANDLE, ""));
    if (table == null) {
      throw new IllegalArgumentException(FORMAT + " serves running index builds only");
    }
    return table;
  }
}
