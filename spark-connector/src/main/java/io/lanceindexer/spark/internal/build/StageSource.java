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
 * <p>Spark shows a source's options in plans, so the only option is a ticket for an object that
 * waits on the driver. The source has no short name, and cannot clash with another connector's.
 */
public final class StageSource implements TableProvider {
  private static final String FORMAT = StageSource.class.getName();
  private static final String TICKET = "ticket";
  private static final Map<String, Table> WAITING = new ConcurrentHashMap<>();

  /** Spark calls this. */
  public StageSource() {}

  /** Runs {@code query} on the rows of {@code scan}. */
  public static <T> T read(SparkSession spark, Table scan, Function<Dataset<Row>, T> query) {
    return lend(
        scan, ticket -> query.apply(spark.read().format(FORMAT).option(TICKET, ticket).load()));
  }

  /** Sends {@code rows} to {@code write}, and returns it once it has committed. */
  public static <W extends Table> W write(Dataset<Row> rows, W write) {
    return lend(
        write,
        ticket -> {
          rows.write().format(FORMAT).option(TICKET, ticket).mode("append").save();
          return write;
        });
  }

  private static <T> T lend(Table table, Function<String, T> use) {
    String ticket = UUID.randomUUID().toString();
    WAITING.put(ticket, table);
    try {
      return use.apply(ticket);
    } finally {
      WAITING.remove(ticket);
    }
  }

  @Override
  @SuppressWarnings("deprecation")
  public StructType inferSchema(CaseInsensitiveStringMap options) {
    return waiting(options).schema();
  }

  @Override
  public Table getTable(StructType schema, Transform[] partitioning, Map<String, String> options) {
    return waiting(options);
  }

  private static Table waiting(Map<String, String> options) {
    Table table = WAITING.get(options.getOrDefault(TICKET, ""));
    if (table == null) {
      throw new IllegalArgumentException(FORMAT + " serves running index builds only");
    }
    return table;
  }
}
