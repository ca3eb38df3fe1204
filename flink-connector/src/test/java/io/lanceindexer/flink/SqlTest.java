package io.lanceindexer.flink;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import java.nio.file.Path;
import java.util.stream.LongStream;
import org.apache.flink.table.api.ExplainDetail;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.util.ExceptionUtils;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

@ExtendWith({LanceExtension.class, Cluster.class})
class SqlTest {
  private static TableEnvironment sql;

  @TempDir Path folder;

  @BeforeAll
  static void open() {
    sql = StreamTableEnvironment.create(Cluster.environment(2, "restart-strategy.type=none"));
    sql.executeSql(
        "CREATE TABLE numbers (id BIGINT) WITH ('connector' = 'datagen',"
            + " 'fields.id.kind' = 'sequence', 'fields.id.start' = '0', 'fields.id.end' = '99')");
  }

  private Path declare(String columns, String options) {
    Path table = folder.resolve("events.lance");
    sql.executeSql("DROP TABLE IF EXISTS events");
    sql.executeSql(
        String.format(
            "CREATE TABLE events (%s) WITH ('connector' = 'lance-indexer', 'path' = '%s'%s)",
            columns, table, options == null ? "" : ", " + options));
    return table;
  }

  @Test
  void anInsertCreatesTheTableAndItsIndexes() throws Exception {
    Path table =
        declare(
            "id BIGINT, `local name` STRING, place ROW<lat DOUBLE>, v ARRAY<FLOAT>",
            "'vector.v.dimension' = '2', 'sink.parallelism' = '3', 'upkeep.parallelism' = '1',"
                + " 'upkeep.memory' = '32mb', 'upkeep.rows' = '10', 'upkeep.interval' = '1s',"
                + " 'index.by_id.type' = 'btree', 'index.by_id.column' = 'id',"
                + " 'index.by_id.zone_size' = '16', 'index.by_id.min-rows' = '5',"
                + " 'index.by.lat.type' = 'bitmap', 'index.by.lat.column' = 'place.lat'");
    String insert =
        "INSERT INTO events SELECT id, CAST(id AS STRING), ROW(CAST(MOD(id, 5) AS DOUBLE)),"
            + " ARRAY[CAST(id AS FLOAT), CAST(1 AS FLOAT)] FROM numbers";
    sql.explainSql(insert);
    assertThat(table).as("explaining creates nothing").doesNotExist();

    TableResult result = sql.executeSql(insert);
    Cluster.finish(result.getJobClient().orElseThrow());

    Events.python(
        table,
        "assert t.schema.field('v').type == pa.list_(pa.float32(), 2)",
        "rows = [{'id': i, 'local name': str(i), 'place': {'lat': i % 5}, 'v': [i, 1]}",
        "        for i in range(100)]",
        "assert t.to_table().sort_by('id').to_pylist() == rows");
    Events.assertIndexEqualsScan(table, "id < 40", "place.lat = 2");
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      value = {
        "id BIGINT | 'upkeep.option.retrian' = 'false' | retrain",
        "id BIGINT | 'upkeep.option.keep_versions' = '1d' | upkeep.keep-versions",
        "id BIGINT | 'upkeep.row' = '1' | unknown option 'upkeep.row'",
        "id BIGINT | 'upkeep.rows' = '0' | upkeep rows must be at least 1",
        "id BIGINT | 'upkeep.interval' = 'soon' | upkeep.interval",
        "id BIGINT | 'upkeep.keep-versions' = 'some' | upkeep.keep-versions",
        "id BIGINT | 'table' = 'db.docs' | either option 'path', or 'table'",
        "id BIGINT | 'vector.id.dimension' = '4' | no ARRAY column of that name",
        "id BIGINT | 'index.i.type' = 'btree' | option 'index.i.column' is missing",
        "id BIGINT | 'index.i.type' = 'btre', 'index.i.column' = 'id' | unknown index type 'btre'",
        "id BIGINT | 'index.i.type' = 'btree', 'index.i.column' = 'di' | no column 'di'",
        "id BIGINT | 'index.i.type' = 'fts', 'index.i.column' = 'id' | column id has type Int64",
        "id BIGINT | 'index.i.type' = 'btree', 'index.i.column' = 'id', 'index.i.zone_sise' = '9'"
            + " | zone_size",
        "id BIGINT | 'index.i.type' = 'btree', 'index.i.column' = 'id', 'index.i.sort' = 'engine'"
            + " | is for batch builds",
      })
  void aTableThatCannotWorkIsRefusedAtSubmission(String columns, String options, String reason) {
    String secret = "'storage.secret.azure_storage_account_key' = 'c2VjcmV0'";
    Path table = declare(columns, options == null ? secret : options + ", " + secret);

    Throwable refusal =
        catchThrowable(() -> sql.executeSql("INSERT INTO events SELECT id FROM numbers"));

    assertThat(ExceptionUtils.stringifyException(refusal))
        .contains(reason)
        .doesNotContain("c2VjcmV0");
    assertThat(table).doesNotExist();
  }

  @Test
  void updatesOverwritesAndColumnsThatDoNotFitAreRefusedAtSubmission() {
    Path table = declare("id BIGINT", null);
    Pylance.run("lance.write_dataset(pa.table({'id': ['a']}), sys.argv[1])", table);

    assertThatThrownBy(() -> sql.executeSql("INSERT INTO events SELECT COUNT(*) FROM numbers"))
        .hasStackTraceContaining("PRIMARY KEY (...) NOT ENFORCED");
    assertThatThrownBy(() -> sql.executeSql("INSERT OVERWRITE events SELECT id FROM numbers"))
        .hasMessageContaining("OVERWRITE");
    assertThatThrownBy(() -> sql.executeSql("INSERT INTO events SELECT id FROM numbers"))
        .hasStackTraceContaining("column id has type Utf8 in the table");
    assertThat(Events.version(table)).isEqualTo(1);
  }

  @Test
  void anIndexThatExistsAsAnotherKindIsRefusedAtSubmission() {
    Path table = declare("id BIGINT", "'index.i.type' = 'btree', 'index.i.column' = 'id'");
    Pylance.run(
        "t = lance.write_dataset(pa.table({'id': [1]}), sys.argv[1])\n"
            + "t.create_scalar_index('id', 'BITMAP', name='i')",
        table);

    assertThatThrownBy(() -> sql.executeSql("INSERT INTO events SELECT id FROM numbers"))
        .hasStackTraceContaining("index 'i' exists as bitmap on id");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "azure_storage_account_key",
        "AZURE_STORAGE_SAS_KEY",
        "access_key",
        "google_service_account_key",
        "aws_sse_customer_key_base64",
        "headers.Authorization",
        "proxy_url"
      })
  void aSecretReachesNoErrorAndMustHaveANameThatFlinkMasks(String option) {
    String value = option.equals("proxy_url") ? "http://me:c2VjcmV0@127.0.0.1:9" : "c2VjcmV0";
    declare("id BIGINT", "'storage." + option + "' = '" + value + "'");
    assertThat(failure("INSERT INTO events VALUES (1)"))
        .contains("name it 'storage.secret." + option + "'")
        .doesNotContain("c2VjcmV0");
    assertThat(failure("SELECT * FROM events"))
        .contains("name it 'storage.secret." + option + "'")
        .doesNotContain("c2VjcmV0");

    declare("id BIGINT", "'storage.secret." + option + "' = '" + value + "'");
    assertThat(sql.explainSql("INSERT INTO events VALUES (1)", ExplainDetail.JSON_EXECUTION_PLAN))
        .doesNotContain("c2VjcmV0");
    // Flink lists every option when it does not find the connector.
    sql.executeSql("ALTER TABLE events SET ('connector' = 'missing')");
    assertThat(failure("SELECT * FROM events")).contains(option).doesNotContain("c2VjcmV0");
  }

  private static String failure(String statement) {
    return ExceptionUtils.stringifyException(catchThrowable(() -> sql.executeSql(statement)));
  }

  @Test
  void withoutCheckpointsValuesAreCommittedAndAnEndlessSourceIsRefused() throws Exception {
    Path table = declare("id BIGINT", null);
    sql.executeSql("CREATE TABLE endless (id BIGINT) WITH ('connector' = 'datagen')");
    assertThat(failure("INSERT INTO events SELECT id FROM endless"))
        .contains("endless", "execution.checkpointing.interval");
    assertThat(table).doesNotExist();

    TableResult result = sql.executeSql("INSERT INTO events VALUES (1), (2)");
    Cluster.finish(result.getJobClient().orElseThrow());
    Events.assertIds(table, LongStream.of(1, 2));
  }

  @Test
  void aTableThatACommitWouldMigrateIsRefusedAtSubmission() {
    Path table = declare("id BIGINT", null);
    Pylance.run("lance.write_dataset(pa.table({'id': [1]}), sys.argv[1])", table);
    Events.pretendAnOldWriter(table);

    assertThat(failure("INSERT INTO events VALUES (2)")).contains("migrates");
  }
}
