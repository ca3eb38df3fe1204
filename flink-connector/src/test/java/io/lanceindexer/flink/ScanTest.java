package io.lanceindexer.flink;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import java.nio.file.Path;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.LongStream;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.table.functions.ScalarFunction;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith({LanceExtension.class, Cluster.class})
class ScanTest {
  private static final AtomicInteger SEEN = new AtomicInteger();
  private static final AtomicBoolean SLOW = new AtomicBoolean();
  private static final AtomicBoolean FAIL = new AtomicBoolean();

  /** A type, and a value of it. */
  private static final String[][] VALUES = {
    {"BOOLEAN", "TRUE"},
    {"TINYINT", "-128"},
    {"SMALLINT", "-300"},
    {"INT", "70000"},
    {"BIGINT", "-9223372036854775807"},
    {"FLOAT", "0.1"},
    {"DOUBLE", "-0.1"},
    {"DECIMAL(5, 2)", "-123.45"},
    {"DECIMAL(38, 3)", "'12345678901234567890123456789.125'"},
    {"CHAR(3)", "'é'"},
    {"STRING", "'red 😀'"},
    {"BINARY(2)", "x'80ff'"},
    {"BYTES", "x'00'"},
    {"DATE", "DATE '1969-12-31'"},
    {"TIME(0)", "TIME '23:59:58'"},
    {"TIMESTAMP(0)", "TIMESTAMP '1969-12-31 23:59:59'"},
    {"TIMESTAMP(3)", "TIMESTAMP '1969-12-31 23:59:59.999'"},
    {"TIMESTAMP(9)", "TIMESTAMP '1969-12-31 23:59:59.123456789'"},
    {"TIMESTAMP_LTZ(6)", "TIMESTAMP '2026-05-01 12:00:00.123456'"},
    {"ARRAY<FLOAT>", "ARRAY[1.5, -2.5]"},
    {"ARRAY<FLOAT>", "ARRAY[1.5, NULL]"},
    {"ARRAY<ARRAY<INT>>", "ARRAY[ARRAY[1, 2], ARRAY[3]]"},
    {"MAP<STRING, ARRAY<STRING>>", "MAP['a', ARRAY['b']]"},
    {"ROW<a INT, b ROW<c STRING>>", "ROW(1, ROW('x'))"},
  };

  @TempDir Path folder;

  @Test
  void everyTypeThatTheSinkWritesComesBack() throws Exception {
    StringBuilder columns = new StringBuilder("id INT NOT NULL");
    StringBuilder values = new StringBuilder("SELECT 1");
    StringBuilder nulls = new StringBuilder("SELECT 2");
    for (int i = 0; i < VALUES.length; i++) {
      columns.append(", c").append(i).append(' ').append(VALUES[i][0]);
      values.append(", CAST(").append(VALUES[i][1]).append(" AS ").append(VALUES[i][0]).append(')');
      nulls.append(", CAST(NULL AS ").append(VALUES[i][0]).append(')');
    }
    Session session = new Session(1);
    session.declare("t", columns.toString(), folder, "vector.c19.dimension=2");
    String written = values + " UNION ALL " + nulls;
    Cluster.finish(session.start("INSERT INTO t " + written));

    assertThat(session.rows("SELECT * FROM t"))
        .containsExactlyInAnyOrderElementsOf(session.rows(written));
  }

  @Test
  void anotherToolsTypesAreReadOrRefusedByName() {
    Pylance.run(
        String.join(
            "\n",
            "import numpy as np",
            "lance.write_dataset(pa.table({",
            "  'u': pa.array([2**32 - 1], pa.uint32()), 'huge': pa.array([2**64 - 1],"
                + " pa.uint64()),",
            "  'half': pa.FixedSizeListArray.from_arrays(np.array([1.5, 2], 'float16'), 2),",
            "  'tags': pa.array([['a', None]], pa.large_list(pa.large_string())),",
            "  'doc': pa.array(['{\"a\":1}'], pa.json_()), 'none': pa.nulls(1, pa.int8()),",
            "  'clock': pa.array([61_000_001], pa.time64('us')),",
            "  'fine': pa.array([-1], pa.timestamp('ns')),",
            "  'counts': pa.array([[('a', 2)]], pa.map_(pa.string(), pa.int32())),",
            "  'place': [{'lat': 1.0, 'lon': 2.0, 'name': 'x'}],",
            "  'coded': pa.array(['a']).dictionary_encode(),",
            "}), sys.argv[1], data_storage_version='2.2')"),
        folder);
    Session session = new Session(1);
    session.declare(
        "t",
        "u BIGINT, huge DECIMAL(20, 0), half ARRAY<FLOAT>, tags ARRAY<STRING>, doc STRING,"
            + " clock TIME, fine TIMESTAMP(3), counts MULTISET<STRING>,"
            + " place ROW<name STRING, lat DOUBLE>",
        folder);
    assertThat(session.rows("SELECT * FROM t").toString())
        .isEqualTo(
            "[+I[4294967295, 18446744073709551615, [1.5, 2.0], [a, null], {\"a\":1}, 00:01:01,"
                + " 1969-12-31T23:59:59.999, {a=2}, +I[x, 1.0]]]");

    session.declare(
        "t",
        "u INT, fine TIMESTAMP_LTZ(9), place ROW<height INT>, coded INT, absent INT,"
            + " `none` INT NOT NULL",
        folder);
    assertThat(session.refusal("SELECT u FROM t")).contains("column u is Int(32, false)", "as INT");
    assertThat(session.refusal("SELECT fine FROM t")).contains("column fine is Timestamp");
    assertThat(session.refusal("SELECT place FROM t")).contains("no column place.height");
    assertThat(session.refusal("SELECT coded FROM t")).contains("column coded is a dictionary");
    assertThat(session.refusal("SELECT absent FROM t")).contains("no column 'absent'");
    assertThat(session.failure("SELECT `none` FROM t")).contains("none is declared NOT NULL");
    session.declare("t", "u BIGINT", folder, "read.verison=1");
    assertThat(session.refusal("SELECT * FROM t")).contains("unknown option 'read.verison'");
  }

  private void writeIds(Path table, int from, int to) {
    Pylance.run(
        "ids = pa.table({'id': range(int(sys.argv[2]), int(sys.argv[3]))})\n"
            + "lance.write_dataset(ids, sys.argv[1], mode='append', max_rows_per_file=1000)",
        table,
        from,
        to);
  }

  @Test
  void aBatchJobCountsAndLimitsTheRowsOfAVersionOrATag() {
    writeIds(folder, 0, 2500);
    writeIds(folder, 2500, 3000);
    Events.python(folder, "t.tags.create('full', 2)", "t.delete('id >= 2990')");
    Session session = new Session(1, "execution.runtime-mode=BATCH");
    session.declare("t", "id BIGINT", folder, "scan.parallelism=2");

    assertThat(
            session.lines(
                "SELECT 'latest', COUNT(*) FROM t UNION ALL SELECT 'v1', COUNT(*) FROM t /*+"
                    + " OPTIONS('read.version'='1') */ UNION ALL SELECT 'tag', MAX(id) FROM t /*+"
                    + " OPTIONS('read.version'='full') */ UNION ALL SELECT 'some', COUNT(*) FROM t"
                    + " WHERE id > 2980 UNION ALL SELECT 'none', COUNT(*) FROM t WHERE id < 0 UNION"
                    + " ALL SELECT 'cut', COUNT(DISTINCT id) FROM (SELECT * FROM t LIMIT 1200)"))
        .containsExactlyInAnyOrder(
            "latest 2990", "v1 2500", "tag 2999", "some 9", "none 0", "cut 1200");
    assertThat(session.refusal("SELECT * FROM t /*+ OPTIONS('read.version' = 'nightly') */"))
        .contains("nightly");
  }

  /** Counts the rows, passes them on slowly, and fails when it is told to. */
  public static final class Watched extends ScalarFunction {
    private static final long serialVersionUID = 1L;

    public Long eval(Long id) throws InterruptedException {
      SEEN.incrementAndGet();
      if (FAIL.getAndSet(false)) {
        throw new IllegalStateException("a failure that the test asked for");
      }
      if (SLOW.get()) {
        Thread.sleep(20);
      }
      return id;
    }
  }

  private JobClient copy(int parallelism, String filter, String... options) {
    Session session = new Session(parallelism, options);
    session.sql.createTemporarySystemFunction("watched", Watched.class);
    session.declare("t", "id BIGINT", folder.resolve("from"));
    session.declare("copied", "id BIGINT", folder.resolve("to"), "upkeep.compact=false");
    return session.start("INSERT INTO copied SELECT watched(id) FROM t WHERE " + filter);
  }

  private static void awaitMoreRows() throws Exception {
    int seen = SEEN.get();
    Cluster.await("more rows", () -> SEEN.get() > seen + 6);
  }

  @Test
  void eachRowOfOneVersionComesOnceAcrossAFailureAndARescaledRestore() throws Exception {
    Path table = folder.resolve("from");
    writeIds(table, 0, 5000);
    Session.index(table, "id:btree");
    writeIds(table, 5000, 6000);
    SLOW.set(true);
    String restarts = "restart-strategy.type=fixed-delay";
    JobClient job = copy(2, "id >= 5", ExactlyOnceTest.BY_HAND, restarts);
    awaitMoreRows();
    Cluster.checkpoint(job);
    Events.python(table, "t.delete('id % 2 = 0')", "t.optimize.compact_files()");
    FAIL.set(true);
    Cluster.await("the failure", () -> !FAIL.get());
    awaitMoreRows();
    Cluster.checkpoint(job);
    String savepoint = Cluster.stop(job, folder, /* drain= */ false);
    assertThat(Events.count(folder.resolve("to"))).isBetween(6L, 3000L);

    SLOW.set(false);
    String restore = "execution.state-recovery.path=" + savepoint;
    assertThat(Cluster.failure(copy(1, "id >= 7", restore))).contains("with the same query");
    Cluster.finish(copy(3, "id >= 5", "execution.checkpointing.interval=100ms", restore));

    Events.assertIds(folder.resolve("to"), LongStream.range(5, 6000));
  }
}
