package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.testing.Example;
import io.lanceindexer.testing.JavaExamples;
import io.lanceindexer.testing.Manual;
import java.nio.file.Path;
import java.util.List;
import org.apache.spark.sql.Row;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The manual's examples. Those in Python run in tests/test_spark.py. */
class ManualTest extends SparkTestBase {
  @TempDir Path folder;

  @Test
  void theSqlExamplesRun() {
    for (Example example : Manual.examples("sql", folder, "README.md#Spark", "docs/spark.md")) {
      if (example.code().contains("CALL ") && SPARK.version().startsWith("3.")) {
        continue;
      }
      example.writeTables();
      for (String statement : example.statements()) {
        List<Row> rows = SPARK.sql(statement).collectAsList();
        if (statement.startsWith("SELECT")) {
          assertThat(rows).as(statement).isNotEmpty();
        }
      }
      example.assertIndexesAreRight();
    }
  }

  @Test
  void theJavaExamplesCompileAndRun() throws Exception {
    List<Example> examples = Manual.examples("java", folder, "docs/spark.md");
    JavaExamples compiled =
        new JavaExamples(
            examples,
            folder,
            "SparkSession spark",
            "io.lanceindexer.spark.*",
            "org.apache.spark.sql.*");

    for (Example example : examples) {
      example.writeTables();
      compiled.run(example, SPARK);
      example.assertIndexesAreRight();
    }
  }
}
