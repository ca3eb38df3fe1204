package io.lanceindexer.flink;

import static io.lanceindexer.flink.Cluster.await;
import static io.lanceindexer.flink.Events.assertIds;
import static java.util.stream.Collectors.toList;
import static java.util.stream.LongStream.range;
import static org.apache.flink.table.data.StringData.fromString;
import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.IndexConfig;
import io.lanceindexer.testing.LanceExtension;
import java.nio.file.Path;
import java.util.List;
import java.util.Objects;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.LongStream;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.graph.StreamNode;
import org.apache.flink.table.api.bridge.java.StreamStatementSet;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.data.GenericArrayData;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.RowType;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

/** What a job meets over months: bad rows, new columns, and more statements. */
@ExtendWith({LanceExtension.class, Cluster.class})
class LongRunTest {
  private static final Queue<BadRow> SKIPPED = new ConcurrentLinkedQueue<>();

  @TempDir Path folder;
  private Path table;
  private StreamExecutionEnvironment environment;
  private StreamTableEnvironment sql;

  @BeforeEach
  void open() {
    table = folder.resolve("events.lance");
    environment = Cluster.environment(2, "restart-strategy.type=none");
    sql = StreamTableEnvironment.create(environment);
  }

  private void declare(String columns, String options) {
    sql.executeSql(
        String.format(
            "CREATE TABLE events (%s) WITH ('connector' = 'lance-indexer', 'path' = '%s',"
                + " 'upkeep.compact' = 'false'%s)",
            columns, table, options));
  }

  private JobClient submit(String statement) {
    return sql.executeSql(statement).getJobClient().orElseThrow();
  }

  private static RowData everyTenthTooShort(long id) {
    GenericRowData row = (GenericRowData) Events.row(id);
    if (id % 10 == 3) {
      row.setField(2, new GenericArrayData(new float[2]));
    }
    return row;
  }

  @Test
  void skippedRowsAreCountedAndGoToTheSideOutputAlone() throws Exception {
    TypeInformation<RowData> type = InternalTypeInfo.of(Events.TYPE);
    LanceSink sink = Events.sink(table).onBadRow(OnBadRow.SKIP).upkeepCompact(false);
    sink.attach(environment.fromSequence(0, 99).map(LongRunTest::everyTenthTooShort, type));
    sink.badRows().rebalance().map(bad -> SKIPPED.add(bad));
    JobClient job = environment.executeAsync();
    Cluster.finish(job);

    assertIds(table, range(0, 100).filter(id -> id % 10 != 3));
    Events.python(
        table,
        "rows = t.to_table().to_pylist()",
        "assert all(r['text'].startswith(f\"red{r['id'] % 7} \") for r in rows)",
        "assert all(max(r['vector']) > 2 for r in rows)");
    assertThat(Cluster.metric(job, "badRowsSkipped")).isEqualTo(10);
    assertThat(SKIPPED)
        .map(bad -> bad.row.getLong(0))
        .containsExactlyInAnyOrder(3L, 13L, 23L, 33L, 43L, 53L, 63L, 73L, 83L, 93L);
    assertThat(SKIPPED)
        .allSatisfy(
            bad -> {
              assertThat(bad.column).isEqualTo("vector");
              assertThat(bad.message)
                  .startsWith("table " + table + " cannot take the row that begins (id = ")
                  .endsWith("vector = ARRAY of 2): column vector takes 16 elements, not 2");
            });
  }

  @Test
  void inSqlANullFailsByNameOrIsSkippedOrIsLeftToFlinkToDrop() throws Exception {
    declare("id BIGINT NOT NULL, name STRING", "");
    String values = " SELECT NULLIF(id, 2), name FROM (VALUES (1, 'a'), (2, 'b')) AS v (id, name)";

    assertThat(Cluster.failure(submit("INSERT INTO events" + values)))
        .contains(
            "table " + table + " cannot take the row that begins (id = NULL, name = 'b'):",
            "column id takes no nulls",
            "'sink.on-bad-row' = 'skip'");
    Cluster.finish(
        submit("INSERT INTO events /*+ OPTIONS('sink.on-bad-row' = 'skip') */" + values));
    sql.getConfig().set("table.exec.sink.not-null-enforcer", "DROP");
    Cluster.finish(submit("INSERT INTO events" + values));

    assertIds(table, LongStream.of(1, 1));
  }

  @Test
  void inSqlANullKeyFailsByNameOrIsSkipped() throws Exception {
    declare("name STRING PRIMARY KEY NOT ENFORCED, id BIGINT", ", 'sink.parallelism' = '3'");
    String counts =
        " SELECT name, COUNT(*) FROM (VALUES ('a'), (CAST(NULL AS STRING)), ('a')) AS v (name)"
            + " GROUP BY name";

    assertThat(Cluster.failure(submit("INSERT INTO events" + counts)))
        .contains("(name = NULL, id = 1): column name is in the key, and takes no nulls");
    Cluster.finish(
        submit("INSERT INTO events /*+ OPTIONS('sink.on-bad-row' = 'skip') */" + counts));

    assertIds(table, LongStream.of(2));
  }

  @Test
  void twoInsertsIntoOneTableShareANewTableAndKeepTheirUids() throws Exception {
    declare(
        "id BIGINT",
        ", 'sink.new-table.stable-row-ids' = 'true', 'sink.new-table.file-version' = '2.1',"
            + " 'index.by_id.type' = 'btree', 'index.by_id.column' = 'id'");
    // Flink 2 would make one sink of the two.
    sql.getConfig().set("table.optimizer.reuse-sink-enabled", "false");
    StreamStatementSet both = sql.createStatementSet();
    both.addInsertSql("INSERT INTO events VALUES (1), (2)");
    both.addInsertSql("INSERT INTO events VALUES (3)");
    Cluster.finish(both.execute().getJobClient().orElseThrow());

    assertIds(table, range(1, 4));
    Events.assertIndexEqualsScan(table, "id > 1");
    Events.python(table, "assert t.has_stable_row_ids and t.data_storage_version == '2.1'");

    // The session's earlier jobs must not count, or a restore would not find its state.
    both.addInsertSql("INSERT INTO events VALUES (4)");
    both.addInsertSql("INSERT INTO events VALUES (5)");
    both.attachAsDataStream();
    List<String> uids =
        environment.getStreamGraph().getStreamNodes().stream()
            .map(StreamNode::getTransformationUID)
            .filter(Objects::nonNull)
            .collect(toList());
    String root = "lance-indexer:" + table;
    assertThat(uids).contains(root, root + ":2").doesNotContain(root + ":3");
  }

  @Test
  void aJobGoesOnFromItsSavepointWithANewIndexedColumn() throws Exception {
    environment = Cluster.environment(2, ExactlyOnceTest.BY_HAND);
    Events.sink(table).attach(Events.rows(Feed.ids(environment, 0)));
    JobClient job = environment.executeAsync();
    Feed.release(10);
    Cluster.awaitRunning(job);
    // It commits nothing, so the rows of the old columns are still pending.
    String savepoint = job.triggerSavepoint(folder.toString(), SavepointFormatType.CANONICAL).get();
    job.cancel().get();
    assertThat(Events.count(table)).isZero();

    RowType wider = Events.rowType("id BIGINT, tag STRING");
    TypeInformation<RowData> type = InternalTypeInfo.of(wider);
    environment =
        Cluster.environment(
            3, ExactlyOnceTest.BY_HAND, "execution.state-recovery.path=" + savepoint);
    LanceSink.to(table.toString(), wider)
        .addColumns(true)
        .index(IndexConfig.of("by_tag", "tag", "btree"))
        .upkeepRows(1)
        .attach(
            Feed.ids(environment, 0)
                .rebalance()
                .map(id -> GenericRowData.of(id, fromString("new")), type));
    job = environment.executeAsync();
    Feed.release(15);
    Cluster.checkpoint(job);
    await("the index", () -> Events.count(table) == 15 && Events.isCovered(table, "by_tag"));

    assertIds(table, range(0, 15));
    Events.python(
        table,
        "assert t.schema.names == ['id', 'text', 'vector', 'tag']",
        "assert t.count_rows('tag IS NULL AND id < 10 AND text IS NOT NULL') == 10");
    Events.assertIndexEqualsScan(table, "tag = 'new'", "tag IS NULL");
  }
}
