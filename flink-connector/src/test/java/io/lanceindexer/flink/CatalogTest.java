package io.lanceindexer.flink;

import static io.lanceindexer.flink.Cluster.await;
import static io.lanceindexer.flink.Cluster.checkpoint;
import static java.util.stream.Collectors.joining;
import static java.util.stream.Collectors.toList;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Manual;
import io.lanceindexer.testing.TestCatalog;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.runtime.util.EnvironmentInformation;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.ExplainDetail;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.types.Row;
import org.apache.flink.util.CollectionUtil;
import org.apache.flink.util.ExceptionUtils;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIf;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

/** Tables by name, on real catalogs. */
@ExtendWith({LanceExtension.class, Cluster.class})
class CatalogTest {
  @TempDir Path folder;
  private TestCatalog catalog;
  private TableEnvironment sql;

  @AfterEach
  void stop() {
    catalog.close();
  }

  static boolean isFlinkTwo() {
    return EnvironmentInformation.getVersion().startsWith("2.");
  }

  private String options(String prefix) {
    return catalog.options().entrySet().stream()
        .map(o -> ", '" + prefix + "secret." + o.getKey() + "' = '" + o.getValue() + "'")
        .collect(joining("", "'" + prefix + "impl' = '" + catalog.implementation() + "'", ""));
  }

  private void open(TestCatalog started) {
    catalog = started;
    sql = StreamTableEnvironment.create(Cluster.environment(2, "restart-strategy.type=none"));
  }

  private void createCatalog() throws Exception {
    run("CREATE CATALOG lake WITH ('type' = 'lance-indexer', " + options("") + ")");
  }

  private List<Row> run(String statement) throws Exception {
    TableResult result = sql.executeSql(statement);
    if (result.getJobClient().isPresent()) {
      Cluster.finish(result.getJobClient().get());
      return List.of();
    }
    return CollectionUtil.iteratorToList(result.collect());
  }

  private List<Object> firstColumn(String statement) throws Exception {
    return run(statement).stream().map(row -> row.getField(0)).collect(toList());
  }

  /** The stack trace, which must hold no secret. */
  private String failure(String statement) {
    String trace = ExceptionUtils.stringifyException(catchThrowable(() -> run(statement)));
    assertThat(trace).doesNotContain(catalog.secrets());
    return trace;
  }

  /** Runs Python with {@code db.docs} opened by name as {@code t}. */
  private String python(String... lines) {
    return catalog.python("t = catalog.open('db.docs')\n" + String.join("\n", lines));
  }

  private void assertIndexFinds(int id) {
    python(
        "assert 'ScalarIndexQuery' in t.scanner(filter='id = " + id + "').explain_plan()",
        "assert t.to_table(columns=['id'], filter='id = " + id + "').num_rows == 1",
        "assert t.stats.index_stats('by_id')['num_unindexed_rows'] == 0");
  }

  private void assertEveryVersionWentThroughTheCatalog() {
    assertThat(Integer.toString(catalog.commits())).isEqualTo(python("print(t.version)"));
  }

  @Test
  void theManualsStatementsMakeATableThatStockLanceSearchesByName() throws Exception {
    open(TestCatalog.rest(folder));
    run(
        "CREATE TEMPORARY VIEW source AS SELECT CAST(id AS BIGINT) AS id, body"
            + " FROM (VALUES (1, 'red fox'), (2, 'blue jay'), (3, 'red kite')) AS v (id, body)");
    for (String statement :
        Manual.examples("sql", folder, "docs/flink.md#Catalogs").get(0).statements()) {
      run(statement.replaceFirst("(?s)'impl' = 'rest'.*'", options("")));
    }

    assertIndexFinds(2);
    assertThat(
            python(
                "print(sorted(t.to_table(full_text_query='red',"
                    + " fast_search=True)['id'].to_pylist()))"))
        .isEqualTo("[1, 3]");
    assertEveryVersionWentThroughTheCatalog();
    assertThat(firstColumn("CALL lake.sys.list_indexes('db.docs')"))
        .containsExactlyInAnyOrder("by_id", "words");
    assertThat(
            sql.explainSql(
                "INSERT INTO lake.db.docs SELECT * FROM source", ExplainDetail.JSON_EXECUTION_PLAN))
        .doesNotContain(catalog.secrets());
    assertThat(run("SHOW CREATE TABLE lake.db.docs").toString())
        .contains("'index.by_id.type' = 'btree'", "'upkeep.keep-versions'")
        .doesNotContain(catalog.secrets());
  }

  @Test
  void proceduresKeepAnotherToolsTableWhoseColumnsFlinkWrites() throws Exception {
    open(TestCatalog.dir(folder));
    catalog.python(
        String.join(
            "\n",
            "rows = pa.table({'id': range(40), 'count': pa.array([1] * 40, pa.uint8()),",
            "    'v': pa.array([[1, 2]] * 40, pa.list_(pa.float32(), 2)),",
            "    'at': pa.nulls(40, pa.timestamp('us', 'UTC')),",
            "    'tags': pa.nulls(40, pa.large_list(pa.large_string()))})",
            "catalog.write('db.docs', rows, max_rows_per_file=10)"));
    createCatalog();
    run("USE lake.db");
    assertThat(firstColumn("SHOW DATABASES")).containsExactlyInAnyOrder("default_database", "db");
    assertThat(firstColumn("SHOW TABLES")).containsExactly("docs");
    assertThat(run("DESCRIBE docs").stream().map(row -> row.getField(0) + " " + row.getField(1)))
        .containsExactly(
            "id BIGINT", "v ARRAY<FLOAT>", "at TIMESTAMP_LTZ(6)", "tags ARRAY<STRING>");

    Row created = run("CALL sys.create_index('db.docs', 'by_id', 'id', 'btree')").get(0);
    assertThat(created.getField(6)).isEqualTo(40L);
    run("ALTER TABLE docs SET ('upkeep.compact' = 'false')");
    run("INSERT INTO docs (id, v) VALUES (40, ARRAY[CAST(1 AS FLOAT), CAST(2 AS FLOAT)])");
    assertThat(run("CALL sys.refresh_index('db.docs', 'by_id')").get(0).getField(6)).isEqualTo(1L);
    Row dryRun = run("CALL sys.maintain(`table` => 'db.docs', dry_run => true)").get(0);
    assertThat(dryRun.getField(2)).isEqualTo(5);
    assertThat(python("print(len(t.get_fragments()))")).isEqualTo("5");
    Row maintained = run("CALL sys.maintain('db.docs')").get(0);

    assertThat(maintained.getField(3).toString())
        .isEqualTo(python("print(len(t.get_fragments()))"));
    assertThat((Integer) maintained.getField(3)).isLessThan(5);
    assertIndexFinds(40);
    assertThat(run("CALL `system`.verify_index('db.docs', 'by_id')").get(0).getField(2))
        .isEqualTo(true);
    run("CALL sys.drop_index('db.docs', 'by_id')");
    assertThat(python("print(t.describe_indices())")).isEqualTo("[]");
    run("CALL sys.create_index('db.docs', 'near', 'v', 'ivf_flat')");
    Row tuned = run("CALL sys.tune_index('db.docs', 'near', 0.95)").get(0);
    assertThat(tuned.getField(3)).isEqualTo(Map.of("nprobes", "1"));
    assertThat(tuned.getField(4)).isEqualTo(1.0);

    run("CREATE DATABASE other");
    run("CREATE TABLE other.copy LIKE docs");
    assertThat(catalog.python("print(catalog.open('other.copy').schema.field('v').type.list_size)"))
        .isEqualTo("2");
    assertThat(failure("DROP DATABASE other")).contains("not empty");
    run("DROP TABLE other.copy");
    run("DROP DATABASE other");
    assertThat(firstColumn("SHOW DATABASES")).doesNotContain("other");
  }

  @Test
  @EnabledIf(
      value = "isFlinkTwo",
      disabledReason = "it waits, and the lines share all that it tests")
  void theSinkCreatesItsTableByNameAndItAndABatchBuildOutliveVendedKeys() throws Exception {
    catalog = TestCatalog.vending(folder, Duration.ofSeconds(3));
    StreamExecutionEnvironment environment =
        Cluster.environment(2, ExactlyOnceTest.BY_HAND, "restart-strategy.type=none");
    LanceSink.to(catalog.namespace(), "db.docs", Events.TYPE)
        .index(Events.BY_ID)
        .upkeepRows(1)
        .attach(Events.rows(Feed.ids(environment, 0)));
    JobClient job = environment.executeAsync();
    Feed.release(10);
    checkpoint(job);
    await("the first rows", () -> python("print(t.count_rows())").equals("10"));
    Thread.sleep(3500);
    Feed.release(20);
    checkpoint(job);
    await(
        "the index",
        () ->
            python("print(t.count_rows(), [i.num_rows_indexed for i in t.describe_indices()])")
                .equals("20 [20]"));
    job.cancel().get();
    await("the end", () -> job.getJobStatus().get().isTerminalState());

    int keys = catalog.keysUsed();
    catalog.slowReads(Duration.ofMillis(1600));
    FlinkIndexBuilder.of(catalog.table("db.docs").workers(2)).execute(Events.BY_TEXT);
    catalog.slowReads(Duration.ZERO);

    assertThat(catalog.keysUsed()).isGreaterThan(keys + 1);
    assertIndexFinds(19);
    assertThat(python("print(t.to_table(full_text_query='red3', fast_search=True).num_rows)"))
        .isEqualTo("3");
    assertEveryVersionWentThroughTheCatalog();
  }

  @Test
  void aBranchTakesRowsAndIndexesAndMainStaysAsItWas() throws Exception {
    open(TestCatalog.dir(folder));
    catalog.python("catalog.write('db.docs', pa.table({'id': [1]}))");
    python("t.create_branch('trial')");
    createCatalog();
    run(
        "CREATE TEMPORARY TABLE trial (id BIGINT) WITH ('connector' = 'lance-indexer',"
            + " 'table' = 'db.docs', 'branch' = 'trial', 'index.by_id.type' = 'btree',"
            + (" 'index.by_id.column' = 'id', " + options("namespace.") + ")"));

    run("INSERT INTO trial VALUES (2)");
    run("INSERT INTO lake.db.docs /*+ OPTIONS('branch' = 'trial') */ VALUES (3)");

    python(
        "assert t.version == 1 and t.count_rows() == 1",
        "b = t.checkout_version(('trial', None))",
        "assert sorted(b.to_table()['id'].to_pylist()) == [1, 2, 3]",
        "assert b.stats.index_stats('by_id')['num_indexed_rows'] == 3");
    assertThat(firstColumn("CALL lake.sys.list_indexes(`table` => 'db.docs', branch => 'trial')"))
        .containsExactly("by_id");
    assertThat(failure("INSERT INTO lake.db.docs /*+ OPTIONS('branch' = 'trail') */ VALUES (3)"))
        .contains("trail");
  }

  @Test
  void eachRefusalNamesItsCauseAndNoSecret() throws Exception {
    open(TestCatalog.rest(folder));
    String token = catalog.secrets().get(0);
    assertThat(
            failure(
                "CREATE CATALOG lake WITH ('type' = 'lance-indexer', 'impl' = 'rest',"
                    + (" 'headers.Authorization' = '" + token + "')")))
        .contains("name it 'secret.headers.Authorization'");
    createCatalog();

    String create = "CREATE TABLE lake.db.docs (id BIGINT) ";
    assertThat(failure(create + "WITH ('index.i.type' = 'fts', 'index.i.column' = 'id')"))
        .contains("column id has type Int64");
    assertThat(failure(create + "WITH ('storage.secret.token' = '" + token + "')"))
        .contains("give it to the catalog");
    assertThat(failure(create + "WITH ('connector' = 'datagen')")).contains("TEMPORARY");
    assertThat(failure(create + "WITH ('path' = 'docs.lance')")).contains("leave out option");
    assertThat(failure(create + "PARTITIONED BY (id)")).contains("no PARTITIONED BY");
    assertThat(failure("CREATE TABLE lake.nowhere.docs (id BIGINT)")).contains("nowhere");
    assertThat(failure("CALL lake.sys.maintain('db.docs')")).contains("db.docs", "NotFound");
    assertThat(firstColumn("SHOW TABLES FROM lake.db")).isEmpty();

    run(create);
    assertThat(failure(create)).contains("already exists");
    assertThat(failure("ALTER TABLE lake.db.docs ADD more INT FIRST")).contains("at its end");
    run("ALTER TABLE lake.db.docs ADD more INT");
    assertThat(python("print(t.schema.names[-1])")).isEqualTo("more");
    assertThat(failure("CALL lake.sys.maintain('db.docs', 'compact=no')")).contains("JSON object");
    assertThat(failure("CALL lake.sys.maintain('db.docs', '{\"compakt\": 1}')"))
        .contains("compakt");
    run(
        "CREATE TEMPORARY TABLE lost (id BIGINT) WITH ('connector' = 'lance-indexer',"
            + (" 'table' = 'nowhere.docs', " + options("namespace.") + ")"));
    assertThat(failure("INSERT INTO lost VALUES (1)")).contains("no namespace nowhere");
    catalog.refuse();
    assertThat(failure("INSERT INTO lake.db.docs VALUES (1)")).contains("StorageException");
  }
}
