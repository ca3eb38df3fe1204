package io.lanceindexer.flink;

import static java.util.stream.Collectors.joining;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.lanceindexer.testing.Example;
import io.lanceindexer.testing.JavaExamples;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Manual;
import java.nio.file.Path;
import java.util.List;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.CollectionUtil;
import org.apache.flink.util.ExceptionUtils;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

/** Upserts in SQL, and the examples of their page of the manual. */
@ExtendWith({LanceExtension.class, Cluster.class})
class UpsertSqlTest {
  private static final String PAGE = "docs/flink-upserts.md";

  @TempDir Path folder;
  private StreamExecutionEnvironment environment;
  private StreamTableEnvironment sql;

  @BeforeEach
  void open() {
    environment = Cluster.environment(1, "restart-strategy.type=none");
    sql = StreamTableEnvironment.create(environment);
    DataStream<Row> changes =
        environment.fromData(
            Types.ROW_NAMED(
                new String[] {"id", "shop", "title"}, Types.LONG, Types.STRING, Types.STRING),
            Row.ofKind(RowKind.INSERT, 1L, "north", "red fox"),
            Row.ofKind(RowKind.INSERT, 2L, "north", "blue jay"),
            Row.ofKind(RowKind.INSERT, 3L, "south", "red kite"),
            Row.ofKind(RowKind.UPDATE_BEFORE, 1L, "north", "red fox"),
            Row.ofKind(RowKind.UPDATE_AFTER, 1L, "north", "grey fox"),
            Row.ofKind(RowKind.DELETE, 3L, "south", "red kite"),
            Row.ofKind(RowKind.INSERT, 4L, "west", "red deer"));
    Schema keyed =
        Schema.newBuilder()
            .column("id", "BIGINT NOT NULL")
            .column("shop", "STRING")
            .column("title", "STRING")
            .primaryKey("id")
            .build();
    sql.createTemporaryView(
        "changes", sql.fromChangelogStream(changes, keyed, ChangelogMode.all()));
  }

  private String run(String statement) throws Exception {
    if (statement.startsWith("SET ")) {
      sql.getConfig().set(statement.split("'")[1], statement.split("'")[3]);
      return "";
    }
    TableResult result = sql.executeSql(statement);
    if (result.getJobClient().isPresent()) {
      Cluster.finish(result.getJobClient().get());
      return "";
    }
    return CollectionUtil.iteratorToList(result.collect()).stream()
        .map(Row::toString)
        .collect(joining());
  }

  private String failure(String statement) {
    return ExceptionUtils.stringifyException(catchThrowable(() -> run(statement)));
  }

  private Path runExample(String section) throws Exception {
    Example example = Manual.examples("sql", folder, PAGE + "#" + section).get(0);
    for (String statement : example.statements()) {
      run(statement);
    }
    return Path.of(example.tables().get(0).uri());
  }

  private static String rows(Path table) {
    return Events.python(
        table, "print(sorted(tuple(row.values()) for row in t.to_table().to_pylist()))");
  }

  @Test
  void theManualsMirrorHasTheLastRowOfEachKeyAndSoHaveItsIndexes() throws Exception {
    Path table = runExample("SQL");

    assertThat(rows(table))
        .isEqualTo("[(1, 'north', 'grey fox'), (2, 'north', 'blue jay'), (4, 'west', 'red deer')]");
    Events.assertIndexEqualsScan(table, "id > 1");
    Events.python(
        table,
        "assert t.to_table(full_text_query='red', fast_search=True)['id'].to_pylist() == [4]");
  }

  @Test
  void theManualsAggregateLosesAGroupThatEmpties() throws Exception {
    assertThat(rows(runExample("Aggregates"))).isEqualTo("[('north', 2), ('west', 1)]");
  }

  private Path declare(String columns) throws Exception {
    Path table = folder.resolve("mirror.lance");
    run("DROP TABLE IF EXISTS mirror");
    run(
        String.format(
            "CREATE TABLE mirror (%s) WITH ('connector' = 'lance-indexer', 'path' = '%s',"
                + " 'sink.parallelism' = '2', 'upkeep.parallelism' = '1')",
            columns, table));
    return table;
  }

  @Test
  void aKeyOtherThanTheQuerysChangesAndInsertsReplaceRowsInBothModes() throws Exception {
    String onConflict = CatalogTest.isFlinkTwo() ? " ON CONFLICT DO DEDUPLICATE" : "";
    String columns = "title STRING PRIMARY KEY NOT ENFORCED, id BIGINT";
    Path table = declare(columns);
    run("INSERT INTO mirror SELECT title, id FROM changes" + onConflict);
    assertThat(rows(table)).isEqualTo("[('blue jay', 2), ('grey fox', 1), ('red deer', 4)]");

    run("INSERT INTO mirror VALUES ('blue jay', 5), ('blue jay', 6)" + onConflict);
    sql =
        StreamTableEnvironment.create(
            Cluster.environment(1, "restart-strategy.type=none", "execution.runtime-mode=BATCH"),
            EnvironmentSettings.inBatchMode());
    declare(columns);
    run("INSERT INTO mirror VALUES ('red deer', 7), ('red deer', 8)");
    assertThat(rows(table)).isEqualTo("[('blue jay', 6), ('grey fox', 1), ('red deer', 8)]");
  }

  @Test
  void aRowThatAFilterNoLongerPassesIsDeleted() throws Exception {
    Path table = declare("id BIGINT PRIMARY KEY NOT ENFORCED, title STRING");

    run("INSERT INTO mirror SELECT id, title FROM changes WHERE title LIKE 'red%'");
    assertThat(rows(table)).isEqualTo("[(4, 'red deer')]");

    run(
        "INSERT INTO mirror SELECT CAST(CHAR_LENGTH(shop) AS BIGINT) + 10 AS n, MAX(shop) FROM"
            + " changes GROUP BY CAST(CHAR_LENGTH(shop) AS BIGINT) + 10 HAVING SUM(id) <> 3");
    assertThat(rows(table)).isEqualTo("[(4, 'red deer'), (14, 'west')]");
  }

  @Test
  void anUnalignedCheckpointKeepsAGroupWhoseOnlyRowIsUpdated() throws Exception {
    environment =
        Cluster.environment(
            1, ExactlyOnceTest.BY_HAND, "execution.checkpointing.unaligned.enabled=true");
    sql = StreamTableEnvironment.create(environment);
    List<Row> script =
        List.of(
            Row.ofKind(RowKind.INSERT, 1L, 10L),
            Row.ofKind(RowKind.UPDATE_BEFORE, 1L, 10L),
            Row.ofKind(RowKind.INSERT, 2L, 20L),
            Row.ofKind(RowKind.UPDATE_AFTER, 1L, 11L));
    DataStream<Row> changes =
        Feed.ids(environment, 0)
            .map(position -> script.get(position.intValue()), Types.ROW(Types.LONG, Types.LONG));
    sql.createTemporaryView("changes", sql.fromChangelogStream(changes));
    Path table = declare("id BIGINT PRIMARY KEY NOT ENFORCED, v BIGINT");
    JobClient job =
        sql.executeSql("INSERT INTO mirror SELECT f0, SUM(f1) FROM changes GROUP BY f0")
            .getJobClient()
            .orElseThrow();

    UpsertTest.commitUnaligned(job, table, 1, "1=10");
    UpsertTest.commitUnaligned(job, table, 3, "1=10 2=20");
    UpsertTest.commitUnaligned(job, table, 4, "1=11 2=20");
  }

  @Test
  void aKeyOfFloatsIsRefusedAtSubmission() throws Exception {
    Path table = declare("price DOUBLE PRIMARY KEY NOT ENFORCED");
    assertThat(failure("INSERT INTO mirror SELECT DISTINCT CAST(id AS DOUBLE) FROM changes"))
        .contains("column price of type Float64 cannot be part of a key");
    assertThat(table).doesNotExist();
  }

  @Test
  void theManualsJavaExampleUpserts() throws Exception {
    List<Example> examples = Manual.examples("java", folder, PAGE);
    Changes changes = new Changes(3, 200, /* twoColumns= */ true);
    new JavaExamples(
            examples,
            folder,
            "RowType rowType, DataStream<RowData> changes",
            "io.lanceindexer.flink.*",
            DataStream.class.getName(),
            RowData.class.getName(),
            RowType.class.getName())
        .run(
            examples.get(0),
            Changes.TYPE,
            environment.fromSequence(0, changes.size() - 1).map(changes::row, Changes.ROWS));
    Cluster.finish(environment.executeAsync());

    changes.assertRows(Path.of(examples.get(0).tables().get(0).uri()));
  }

  @Test
  void theCatalogRecordsAKeyOfManyTypesInItsOrderAndShowsIt() throws Exception {
    run(
        "CREATE CATALOG lake WITH ('type' = 'lance-indexer', 'impl' = 'dir', 'root' = '"
            + folder
            + "')");
    String key = "PRIMARY KEY (`d`, `b`, `n`, `t`, `f`) NOT ENFORCED";
    run(
        "CREATE TABLE lake.default_database.latest (n DECIMAL(20, 2), t TIMESTAMP(6), b BYTES,"
            + (" d DATE, f BOOLEAN, c BIGINT, " + key + ")")
            + " WITH ('sink.new-table.stable-row-ids' = 'true', 'sink.new-table.file-version' ="
            + " '2.1')");
    run("ALTER TABLE lake.default_database.latest SET ('sink.parallelism' = '2')");
    assertThat(run("SHOW CREATE TABLE lake.default_database.latest")).contains(key);
    assertThat(failure("ALTER TABLE lake.default_database.latest DROP PRIMARY KEY"))
        .contains("only the options");

    String insert =
        "INSERT INTO lake.default_database.latest SELECT n, t, b, d, f, COUNT(*) FROM (SELECT"
            + " CAST(CHAR_LENGTH(shop) AS DECIMAL(20, 2)) n, CAST(shop AS BYTES) b, shop = 'west'"
            + " f, CAST(TO_TIMESTAMP_LTZ(CHAR_LENGTH(shop), 3) AS TIMESTAMP(6)) t,"
            + " CAST(TO_TIMESTAMP_LTZ(CHAR_LENGTH(shop), 3) AS DATE) d FROM changes) GROUP BY n, t,"
            + " b, d, f";
    run(insert);
    run(insert);

    assertThat(
            Events.python(
                folder.resolve("latest.lance"),
                "assert t.has_stable_row_ids and t.data_storage_version == '2.1'",
                "print(sorted((row['b'], row['c']) for row in t.to_table().to_pylist()))"))
        .isEqualTo("[(b'north', 2), (b'west', 1)]");
  }
}
