package io.lanceindexer.flink;

import static java.util.stream.Collectors.joining;
import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import io.lanceindexer.testing.TestCatalog;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.types.Row;
import org.apache.flink.util.CloseableIterator;
import org.apache.flink.util.CollectionUtil;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith({LanceExtension.class, Cluster.class})
class LookupJoinTest {
  private static final String COLUMNS =
      "id BIGINT, name STRING, tenant INT, price DOUBLE, seen TIMESTAMP(9), doc STRING";
  private static final String NOW = " FOR SYSTEM_TIME AS OF k.now";

  @TempDir Path table;
  private final Session session = new Session(1);

  private void write(int from, int to) {
    Pylance.run(
        String.join(
            "\n",
            "ids = range(int(sys.argv[2]), int(sys.argv[3]))",
            "lance.write_dataset(pa.table({'id': ids,",
            "    'name': pa.array([f\"it's {i % 50}\" if i % 9 else None for i in ids], 'utf8'),",
            "    'tenant': pa.array([i % 3 for i in ids], pa.int32()),",
            "    'price': [[0.0, -0.0, 1.5, float('nan')][i % 4] for i in ids],",
            "    'seen': pa.array([i + 1 for i in ids], pa.timestamp('ns')),",
            "    'doc': pa.array(['[1]' for _ in ids], pa.json_()),",
            "}), sys.argv[1], mode='append', max_rows_per_file=100)"),
        table,
        from,
        to);
  }

  private void declareKeys(int count) {
    session.sql.executeSql(
        "CREATE TEMPORARY TABLE k (id BIGINT, now AS PROCTIME(), tenant AS CAST(MOD(id, 2) AS INT),"
            + " name AS IF(id = 7, CAST(NULL AS STRING), 'it''s ' || CAST(id AS STRING)))"
            + " WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',"
            + " 'fields.id.kind' = 'sequence', 'fields.id.start' = '1', 'fields.id.end' = '"
            + count
            + "')");
  }

  @Test
  void aLookupJoinEqualsAnOrdinaryJoinAndBatchesItsKeys() {
    write(0, 300);
    Session.index(table, "id:btree", "name:bitmap");
    write(280, 350);
    Events.python(table, "t.delete('id % 13 = 0')");
    session.declare("t", COLUMNS, table);
    declareKeys(400);
    List<String> conditions =
        List.of(
            "t.id = k.id",
            "t.name = k.name",
            "t.name = k.name AND t.tenant = k.tenant",
            "t.id = k.id AND t.tenant = 1",
            "t.id = k.id AND t.tenant = 2",
            "t.id = k.id AND t.tenant > 0",
            "t.id = k.id AND t.tenant > 1",
            "t.id = 3 AND t.tenant = k.tenant",
            "t.id = k.id AND t.price = 1.5",
            "t.id = k.id AND t.price = 0E0",
            "t.id = k.id AND t.name LIKE '%s _'",
            "t.id = k.id AND t.seen = TIMESTAMP '1970-01-01 00:00:00.000000004'");
    String columns = ", k.id, t.id, t.name, t.seen, t.doc";
    String query =
        IntStream.range(0, conditions.size())
            .mapToObj(i -> "SELECT " + i + columns + " FROM k JOIN t@ ON " + conditions.get(i))
            .collect(joining(" UNION ALL "));

    TableResult lookups = session.sql.executeSql(query.replace("@", NOW));

    assertThat(CollectionUtil.iteratorToList(lookups.collect()))
        .hasSizeGreaterThan(1000)
        .containsExactlyInAnyOrderElementsOf(session.rows(query.replace("@", "")));
    assertThat(Cluster.metric(lookups.getJobClient().orElseThrow(), "lanceBatches"))
        .isBetween(1L, conditions.size() * 400L / 4);
  }

  @Test
  void aJoinFollowsTheTableWithinItsStalenessAndOutlivesItsVersion() throws Exception {
    write(0, 1);
    Session.index(table, "id:btree");
    session.declare("fresh", COLUMNS, table, "read.max-staleness=0s");
    session.declare("held", COLUMNS, table, "read.max-staleness=1h", "read.index-cache=0b");
    session.sql.createTemporaryView(
        "k",
        Feed.ids(session.environment, 0),
        Schema.newBuilder().columnByExpression("now", "PROCTIME()").build());

    try (CloseableIterator<Row> rows =
        session
            .sql
            .executeSql(
                "SELECT f0, fresh.name, held.name FROM k"
                    + (" LEFT JOIN fresh" + NOW + " ON fresh.id = f0")
                    + (" LEFT JOIN held" + NOW + " ON held.id = f0"))
            .collect()) {
      Feed.release(1);
      assertThat(Session.line(rows.next())).isEqualTo("0 null null");

      write(1, 2);
      Feed.release(2);
      assertThat(Session.line(rows.next())).isEqualTo("1 it's 1 null");
    }

    write(2, 4);
    session.sql.dropTemporaryView("k");
    session.sql.createTemporaryView(
        "k",
        Feed.ids(session.environment, 1),
        Schema.newBuilder().columnByExpression("now", "PROCTIME()").build());
    try (CloseableIterator<Row> rows =
        session.sql.executeSql("SELECT name FROM k JOIN held" + NOW + " ON id = f0").collect()) {
      Feed.release(1);
      assertThat(Session.line(rows.next())).isEqualTo("it's 1");

      Events.python(table, "t.optimize.optimize_indices()");
      Events.compactAndClean(table);
      Feed.release(2);
      assertThat(Session.line(rows.next())).isEqualTo("it's 2");
    }
  }

  @Test
  void aKeyWithoutAnIndexOrOfAnotherTypeIsRefusedAtSubmission() {
    write(0, 10);
    Session.index(table, "id:btree", "seen:btree");
    declareKeys(1);
    session.declare("t", COLUMNS, table);
    assertThat(session.refusal("SELECT t.id FROM k JOIN t" + NOW + " ON t.tenant = k.tenant"))
        .contains("index", "tenant");

    session.declare("t", "id STRING, seen TIMESTAMP(3)", table);
    assertThat(session.refusal("SELECT t.id FROM k JOIN t" + NOW + " ON t.id = k.name"))
        .contains("column id is Int(64, true) in the table");
    assertThat(
            session.refusal(
                "SELECT t.seen FROM k JOIN t" + NOW + " ON t.seen = TO_TIMESTAMP(k.name)"))
        .contains("key column seen", "finer");
  }

  @Test
  void joinsThatOnlyTheirHintsTellApartAreRefusedWithinOneStatement() {
    write(0, 1);
    Session.index(table, "id:btree");
    write(1, 2);
    declareKeys(1);
    session.declare("t", COLUMNS, table);
    session.declare("again", COLUMNS, table);
    String latest = "SELECT t.name FROM k LEFT JOIN t" + NOW + " AS t ON t.id = k.id";
    String earlier = latest.replace("JOIN t", "JOIN t /*+ OPTIONS('read.version' = '2') */");

    assertThat(session.refusal(latest + " UNION ALL " + earlier))
        .contains("default_database.t is joined twice by [id] with different OPTIONS");
    assertThat(session.plan(earlier + " UNION ALL " + earlier)).contains("LookupJoin");
    assertThat(session.lines(latest + " UNION ALL " + earlier.replace("JOIN t", "JOIN again")))
        .containsExactlyInAnyOrder("it's 1", "null");
  }

  @Test
  void aCatalogsTableIsScannedAndLookedUpOnABranchAndNoPlanHasItsSecrets() {
    try (TestCatalog catalog = TestCatalog.rest(table)) {
      catalog.python(
          "t = catalog.write('db.docs', pa.table({'id': [1, 2], 'body': ['a', 'b']}))\n"
              + "t = catalog.open('db.docs')\n"
              + "t.create_scalar_index('id', 'BTREE', name='by_id')\n"
              + "t.create_branch('trial').delete('id = 1')");
      session.sql.executeSql(
          catalog.options().entrySet().stream()
              .map(option -> "'secret." + option.getKey() + "' = '" + option.getValue() + "'")
              .collect(
                  joining(
                      ", ",
                      "CREATE CATALOG lake WITH ('type' = 'lance-indexer', 'impl' = 'rest', ",
                      ")")));
      declareKeys(1);
      String query =
          ("SELECT 'join', body FROM k JOIN lake.db.docs" + NOW + " AS d ON d.id = k.id")
              + " UNION ALL SELECT 'scan', body FROM lake.db.docs /*+ OPTIONS('branch'='trial') */";

      assertThat(session.lines(query)).containsExactlyInAnyOrder("join a", "scan b");
      assertThat(session.plan(query)).doesNotContain(catalog.secrets());
      assertThat(session.sql.compilePlanSql(insertInto(query)).asJsonString())
          .doesNotContain(catalog.secrets());
    }
  }

  private String insertInto(String query) {
    session.sql.executeSql(
        "CREATE TABLE nowhere (a STRING, b STRING) WITH ('connector'='blackhole')");
    return "INSERT INTO nowhere " + query;
  }
}
