package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.NotFoundException;
import io.lanceindexer.Search;
import io.lanceindexer.StorageException;
import io.lanceindexer.TableLocation;
import io.lanceindexer.TableResolver;
import io.lanceindexer.spark.internal.table.SessionTable;
import io.lanceindexer.spark.internal.table.TableName;
import io.lanceindexer.testing.TestCatalog;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.commons.lang3.SerializationUtils;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Tables by name. tests/test_spark.py renews keys on executors in other processes. */
class NamespaceTest extends SparkTestBase {
  @TempDir Path folder;
  private SparkSession session;

  private void connect(TestCatalog catalog) {
    session = sessionWith(catalog.implementation(), catalog.options());
    catalog.python(
        "from harness.tables import events\n"
            + "catalog.write('db.docs', events(0, 2000), max_rows_per_file=500)");
  }

  private List<String> rows(String sql) {
    return session.sql(sql).collectAsList().stream()
        .map(row -> row.mkString(" "))
        .collect(Collectors.toList());
  }

  private static void assertStockLanceUsesById(TestCatalog catalog) {
    catalog.python(
        "from harness.answers import *\n"
            + "assert_covered(catalog.open('db.docs'), 'by_id')\n"
            + "assert_equals_scan(catalog.open('db.docs'), 'by_id', 'id')");
  }

  @Test
  void buildsMaintainsAndSearchesThroughACatalogThatOwnsTheCommits() {
    try (TestCatalog catalog = TestCatalog.rest(folder)) {
      connect(catalog);
      rows("CREATE INDEX by_id ON lake.db.docs USING btree (id)");
      IndexActions docs = IndexActions.named(session, "lake.db.docs");
      docs.create("words", "text", "fts").execute();
      assertThat(catalog.commits()).isEqualTo(2);
      catalog.python(
          "from harness.tables import events\n"
              + "catalog.write('db.docs', events(2000, 4000), mode='append')");

      Row done = session.sql("CALL lake.system.maintain('db.docs')").first();
      assertThat(done.<Integer>getAs("fragments_after")).isLessThan(5);
      // Stock Lance made two of the versions.
      assertThat((long) catalog.commits()).isEqualTo(done.<Long>getAs("version") - 2);
      assertStockLanceUsesById(catalog);

      List<Row> hits = docs.search(Search.text("words", "zox")).collectAsList();
      assertThat(hits).hasSize(10);
      assertThat(
              session
                  .sql("SELECT * FROM lance_search('lake.db.docs', 'words', 'zox')")
                  .collectAsList())
          .isEqualTo(hits);
      Map<String, String> options = Map.of("catalog", "lake", "index", "words", "text", "zox");
      assertThat(
              session
                  .read()
                  .format("lance_search")
                  .options(options)
                  .load("db.docs")
                  .collectAsList())
          .isEqualTo(hits);
      assertThat(rows("SELECT count(*) FROM lake.db.docs VERSION AS OF 1")).containsExactly("2000");

      SessionTable named = SessionTable.named(session, TableName.parse(session, "lake.db.docs"));
      byte[] shipped = SerializationUtils.serialize(named.locate().get());
      assertThat(new String(shipped, StandardCharsets.ISO_8859_1))
          .doesNotContain(catalog.secrets());

      catalog.refuse();
      assertThatThrownBy(() -> rows("SELECT * FROM lake.db.docs"))
          .isInstanceOf(StorageException.class)
          .message()
          .doesNotContain(catalog.secrets());
    }
  }

  @Test
  void aBuildOutlivesItsVendedKeys() {
    Duration keyLife = Duration.ofSeconds(3);
    try (TestCatalog catalog = TestCatalog.vending(folder, keyLife)) {
      connect(catalog);
      catalog.slowReads(keyLife);
      rows("CREATE INDEX by_id ON lake.db.docs USING btree (id)");
      catalog.slowReads(Duration.ZERO);
      assertThat(catalog.keysUsed()).isGreaterThan(2);
      assertThat(TaskProbe.stagesOf("split and build"))
          .hasSize(2)
          .allMatch(stage -> stage.stream().allMatch(task -> task.attemptNumber() == 0));
      assertStockLanceUsesById(catalog);
      assertThat(rows("SELECT id FROM lake.db.docs WHERE id = 7")).containsExactly("7");
      for (String shown : List.of("DESCRIBE EXTENDED", "EXPLAIN EXTENDED SELECT * FROM")) {
        assertThat(rows(shown + " lake.db.docs").toString()).doesNotContain(catalog.secrets());
      }
    }
  }

  @Test
  void listsADirectoryAndTellsNamesFromLocations() {
    try (TestCatalog catalog = TestCatalog.dir(folder)) {
      connect(catalog);
      catalog.python("catalog.write('db.branch_offices', pa.table({'id': [1]}))");
      writeEvents();
      assertThat(rows("SHOW NAMESPACES IN lake")).containsExactly("db");
      assertThat(rows("SHOW TABLES IN lake.db"))
          .containsExactly("db branch_offices false", "db docs false");
      assertThat(rows("SELECT * FROM lake.db.branch_offices")).containsExactly("1");
      assertThat(rows("SELECT count(*) FROM lake.`" + path + "`")).containsExactly("2000");

      rows("USE lake.db");
      rows("CREATE INDEX by_id ON docs USING btree (id)");
      assertThat(rows("SHOW INDEXES FROM docs")).hasSize(1);
      assertThat(rows("CALL system.list_indexes('lake.db.docs')")).hasSize(1);
      assertThat(rows("SHOW INDEXES FROM `" + path + "`")).isEmpty();
      assertStockLanceUsesById(catalog);

      String relative = Path.of("").toAbsolutePath().relativize(Path.of(path)).toString();
      assertThatThrownBy(() -> rows("SELECT * FROM lake.`" + relative + "`"))
          .hasMessageContaining("not by a path");
      for (String unknown : List.of("db.dogs", "bd.docs")) {
        assertThatThrownBy(() -> rows("SELECT * FROM lake." + unknown))
            .hasMessageContaining("TABLE_OR_VIEW_NOT_FOUND");
      }
      assertThatThrownBy(() -> rows("SHOW TABLES IN lake.bd"))
          .hasMessageContainingAll("SCHEMA_NOT_FOUND", "bd");
      assertThatThrownBy(IndexActions.on(session, "db.dogs").optionsOfCatalog("lake")::list)
          .isInstanceOf(NotFoundException.class)
          .hasMessageContaining("db.dogs");
      assertThatThrownBy(IndexActions.named(SPARK, "lake.`" + path + "`.branch_x")::list)
          .isInstanceOf(NotFoundException.class);
      assertThatThrownBy(() -> IndexActions.named(SPARK, "lake.db.docs"))
          .hasMessageContaining("lake.impl");

      session =
          sessionWith(
              "dir", Map.of("root", folder.toString(), "parent", "db", "single_level_ns", "true"));
      assertThat(rows("SHOW NAMESPACES IN lake")).containsExactly("default");
      assertThat(rows("SHOW INDEXES FROM lake.default.docs")).hasSize(1);
    }
  }

  /** Knows one table. */
  public static final class Metastore implements TableResolver {
    private final String location;

    public Metastore(Map<String, String> options) {
      location = options.get("location");
    }

    @Override
    public TableLocation resolve(List<String> id) {
      if (!id.equals(List.of("db", "docs"))) {
        throw new NotFoundException("there is no table " + id);
      }
      return TableLocation.of(location, Map.of());
    }
  }

  @Test
  void findsATableThroughAResolver() {
    writeEvents();
    session = sessionWith(Metastore.class.getName(), Map.of("secret.namespace.location", path));
    rows("CREATE INDEX by_id ON lake.db.docs USING btree (id)");
    assertAnswersAsScan("by_id", "id");
    assertThat(rows("SELECT id FROM lake.db.docs WHERE id = 7")).containsExactly("7");
  }
}
