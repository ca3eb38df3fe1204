package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

/** One Spark session for all tests, and a table for each that stock Lance writes and judges. */
@ExtendWith(LanceExtension.class)
abstract class SparkTestBase {
  static final SparkSession SPARK =
      SparkSession.builder()
          .master("local[2,2]")
          .config("spark.ui.enabled", "false")
          .config("spark.driver.host", "127.0.0.1")
          .config("spark.plugins", TaskProbe.class.getName())
          .config("spark.sql.catalog.lake", LanceIndexerCatalog.class.getName())
          .config(
              "spark.sql.extensions",
              String.join(
                  ",",
                  OtherConnector.Earlier.class.getName(),
                  LanceIndexerExtensions.class.getName(),
                  OtherConnector.Later.class.getName()))
          .getOrCreate();

  String path;
  IndexActions table;

  @BeforeEach
  void nameTable(@TempDir Path folder) {
    path = folder.resolve("it's a table.lance").toString();
    table = IndexActions.on(SPARK, path);
    TaskProbe.reset();
  }

  /** The tasks of a failed job end a moment after it. */
  @AfterEach
  void awaitTasks() {
    await(() -> TaskProbe.running() == 0);
  }

  static void await(BooleanSupplier condition) {
    long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(30);
    while (!condition.getAsBoolean()) {
      assertThat(System.nanoTime()).as("still waiting").isLessThan(deadline);
      LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(5));
    }
  }

  /** A session whose catalog {@code lake} has a namespace. */
  static SparkSession sessionWith(String implementation, Map<String, String> options) {
    SparkSession session = SPARK.newSession();
    session.conf().set("spark.sql.catalog.lake.impl", implementation);
    options.forEach((name, value) -> session.conf().set("spark.sql.catalog.lake." + name, value));
    return session;
  }

  /** Runs a statement, with {@code $T} for the catalog's table and {@code $P} for its path. */
  List<Row> sql(String statement) {
    return SPARK
        .sql(
            statement
                .replace("$T", "lake.`" + path + "`")
                .replace("$P", "'" + path.replace("'", "\\'") + "'"))
        .collectAsList();
  }

  /** Writes the Arrow table that a Python expression gives. */
  void write(String rows, int rowsPerFragment) {
    python("lance.write_dataset(" + rows + ", path, max_rows_per_file=" + rowsPerFragment + ")");
  }

  void writeEvents() {
    write("events(0, 2000)", 500);
  }

  /** Runs Python, in which {@code table()} opens the latest version. */
  String python(String... lines) {
    return Pylance.run(
        "from harness.answers import *\n"
            + "from harness.tables import *\n"
            + "path = sys.argv[1]\n"
            + "table = lambda: lance.dataset(path)\n"
            + String.join("\n", lines),
        path);
  }

  /** The index covers the table, and filters on the column find what a scan finds. */
  void assertAnswersAsScan(String index, String column) {
    Pylance.run(
        "from harness.answers import *\n"
            + "table, index, column = lance.dataset(sys.argv[1]), *sys.argv[2:]\n"
            + "assert_covered(table, index)\n"
            + "assert_equals_scan(table, index, column)",
        path,
        index,
        column);
  }

  String indexNames() {
    return python("print(*index_names(table()))");
  }
}
