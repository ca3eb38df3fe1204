package io.lanceindexer.flink;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.testing.Example;
import io.lanceindexer.testing.JavaExamples;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Manual;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.LongStream;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.data.GenericArrayData;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.RowType;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith({LanceExtension.class, Cluster.class})
class ManualTest {
  private static final int ROWS = 50;
  private static final RowType TYPE =
      Events.rowType("id BIGINT, body STRING, embedding ARRAY<FLOAT>");

  @TempDir Path folder;

  private static DataStream<RowData> source(StreamExecutionEnvironment environment) {
    TypeInformation<RowData> type = InternalTypeInfo.of(TYPE);
    return environment
        .fromSequence(0, ROWS - 1)
        .map(
            id ->
                GenericRowData.of(
                    id, StringData.fromString("red fox"), new GenericArrayData(new float[768])),
            type);
  }

  private static void assertWroteTheSource(Example example) {
    Events.assertIds(Path.of(example.tables().get(0).uri()), LongStream.range(0, ROWS));
  }

  @Test
  void theSqlExamplesWriteAndIndexTheirSource() throws Exception {
    for (Example example : Manual.examples("sql", folder, "README.md#Flink", "docs/flink.md#SQL")) {
      StreamExecutionEnvironment environment = Cluster.environment(1, "restart-strategy.type=none");
      StreamTableEnvironment sql = StreamTableEnvironment.create(environment);
      sql.createTemporaryView("source", source(environment));
      for (String statement : example.statements()) {
        execute(sql, statement);
      }
      assertWroteTheSource(example);
      example.assertIndexesAreRight();
    }
  }

  @Test
  void theExamplesOfQueriesGiveTheirRows() {
    Example example =
        new Example("queries", queriesIn("Scans") + queriesIn("Lookup joins"), folder);
    example.writeTables();
    Session session = new Session(1);
    session.sql.executeSql(
        "CREATE TABLE clicks (doc BIGINT, arrived AS PROCTIME()) WITH ('connector' = 'datagen',"
            + " 'fields.doc.kind' = 'sequence', 'fields.doc.start' = '999', 'fields.doc.end' ="
            + " '1000')");
    List<String> statements = example.statements();
    session.sql.executeSql(statements.get(0));

    assertThat(session.lines(statements.get(1))).containsExactly("7 grey hen", "8 red owl");
    assertThat(session.lines(statements.get(2))).containsExactly("7 grey hen");
    assertThat(session.lines(statements.get(3)).get(0))
        .contains("indexes=[by_id], fragments=[1 of 2]");
    assertThat(session.lines(statements.get(4))).containsExactly("999 grey fox", "1000 null");
  }

  private static String queriesIn(String section) {
    return Manual.text("docs/flink-queries.md#" + section).split("```(sql)?\n")[1];
  }

  /** SET is the SQL client's statement, and a table environment does not take it. */
  private static void execute(TableEnvironment sql, String statement) throws Exception {
    if (statement.startsWith("SET ")) {
      sql.getConfig().set(statement.split("'")[1], statement.split("'")[3]);
      return;
    }
    TableResult result = sql.executeSql(statement);
    if (result.getJobClient().isPresent()) {
      Cluster.finish(result.getJobClient().get());
    }
  }

  @Test
  void theJavaExamplesCompileAndRun() throws Exception {
    List<Example> examples = Manual.examples("java", folder, "docs/flink.md", "docs/flink-rows.md");
    JavaExamples compiled =
        new JavaExamples(
            examples,
            folder,
            "RowType rowType, DataStream<RowData> rows",
            "io.lanceindexer.flink.*",
            "org.apache.arrow.memory.RootAllocator",
            "org.apache.arrow.vector.ipc.ArrowReader",
            DataStream.class.getName(),
            RowData.class.getName(),
            RowType.class.getName());

    for (Example example : examples) {
      StreamExecutionEnvironment environment = Cluster.environment(1, "restart-strategy.type=none");
      if (example.code().contains("LanceSink")) {
        compiled.run(example, TYPE, source(environment));
        Cluster.finish(environment.executeAsync());
        assertWroteTheSource(example);
      } else {
        example.writeTables();
        compiled.run(example, TYPE, source(environment));
      }
      example.assertIndexesAreRight();
    }
  }
}
