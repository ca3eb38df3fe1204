package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.testing.Example;
import io.lanceindexer.testing.JavaExamples;
import io.lanceindexer.testing.Manual;
import io.lanceindexer.testing.TestCatalog;
import java.nio.file.Path;
import java.util.List;
import java.util.UUID;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The manual's examples. Those in Python run in tests/test_spark.py. */
class ManualTest extends SparkTestBase {
  @TempDir Path folder;

  @Test
  void theSqlExamplesRun() {
    for (Example example :
        Manual.examples(
            "sql",
            folder,
            "README.md#Spark",
            "docs/spark.md",
            "docs/spark-reads.md",
            "docs/spark-search.md",
            "docs/spark-joins.md")) {
      if (example.code().contains(" NEAREST ") && SPARK.version().startsWith("3.")) {
        continue;
      }
      if (example.code().contains("db.docs")) {
        runOnNamedTable(example);
      } else {
        example.writeTables();
        run(example, SPARK);
        example.assertIndexesAreRight();
      }
    }
  }

  private static void run(Example example, SparkSession session) {
    for (String statement : example.statements()) {
      List<Row> rows = session.sql(statement).collectAsList();
      if (statement.matches("(?s)(SELECT|SHOW|DESCRIBE|EXPLAIN) .*")) {
        assertThat(rows).as(statement).isNotEmpty();
      }
    }
  }

  /** The table has the tag train and the branch dev, and the indexes that the example only uses. */
  private void runOnNamedTable(Example example) {
    try (TestCatalog catalog = TestCatalog.dir(folder.resolve(UUID.randomUUID().toString()))) {
      catalog.python(
          "from harness.manual import rows\n"
              + "docs = catalog.write('db.docs', rows(), max_rows_per_file=500)\n"
              + "docs.tags.create('train', 1)\n"
              + "docs.create_branch('dev')");
      SparkSession session = sessionWith(catalog.implementation(), catalog.options());
      IndexActions docs = IndexActions.named(session, "lake.db.docs");
      if (example.code().contains("'words'")) {
        docs.create("words", "text", "fts").execute();
      }
      if (example.code().contains("'near'") || example.code().contains(" NEAREST ")) {
        docs.create("near", "embedding", "ivf_flat").execute();
      }
      run(example, session);
      docs.list().forEach(index -> assertThat(docs.verify(index.name()).faults()).isEmpty());
    }
  }

  @Test
  void theJavaExamplesCompileAndRun() throws Exception {
    List<Example> examples =
        Manual.examples("java", folder, "docs/spark.md", "docs/spark-search.md");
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
