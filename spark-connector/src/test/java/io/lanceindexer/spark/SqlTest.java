package io.lanceindexer.spark;

import static io.lanceindexer.testing.IndexAssertions.assertRecallAtLeast;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Search;
import io.lanceindexer.TableSettings;
import io.lanceindexer.spark.internal.table.SessionTable;
import java.util.Collections;
import java.util.List;
import java.util.UUID;
import org.apache.spark.sql.AnalysisException;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.analysis.IndexAlreadyExistsException;
import org.apache.spark.sql.catalyst.analysis.NoSuchIndexException;
import org.apache.spark.sql.connector.catalog.index.TableIndex;
import org.junit.jupiter.api.Test;

class SqlTest extends SparkTestBase {
  @Test
  void createsAndDropsWithStockStatements() {
    writeEvents();
    sql("CREATE INDEX by_amount ON $T USING btree (amount)");
    assertAnswersAsScan("by_amount", "amount");

    assertThatThrownBy(() -> sql("CREATE INDEX by_amount ON $T USING btree (id)"))
        .isInstanceOf(IndexAlreadyExistsException.class);
    sql("CREATE INDEX IF NOT EXISTS by_amount ON $T USING btree (id)");
    assertThat(python("print(table().version)")).isEqualTo("2");

    sql("DROP INDEX by_amount ON $T");
    assertThat(indexNames()).isEmpty();
    assertThatThrownBy(() -> sql("DROP INDEX by_amount ON $T"))
        .isInstanceOf(NoSuchIndexException.class);
    sql("DROP INDEX IF EXISTS by_amount ON $T");
  }

  @Test
  void takesReplaceTrainAndUuidAsOptions() {
    writeEvents();
    sql("CREATE INDEX i ON $T USING btree (id) OPTIONS (train = false)");
    assertThat(python("print(len(uncovered_fragments(table(), 'i')))")).isEqualTo("4");

    UUID uuid = UUID.randomUUID();
    sql(
        "CREATE INDEX i ON $T USING BTREE (label) OPTIONS (Replace = true, index_uuid = '"
            + uuid
            + "')");
    assertAnswersAsScan("i", "label");
    assertThat(python("print(*segment_ids(table(), 'i'))")).isEqualTo(uuid.toString());
  }

  @Test
  void indexesTheFieldThatWasAskedFor() {
    write(
        "pa.Table.from_pylist([{'Vec': i, 'vec': -i, 'a': {'id': 2 * i}, 'b': {'id': 3 * i},"
            + " 'local name': str(i), 'c': {'x.y': i, 'd`é': i}} for i in range(40)])"
            + ".append_column('unknown to Spark', pa.array(range(40), pa.time64('ns')))",
        20);
    sql("CREATE INDEX nested ON $T USING btree (B.id)");
    sql("CREATE INDEX spaced ON $T USING btree (`local name`)");
    sql("CREATE INDEX dotted ON $T USING btree (c.`x.y`) OPTIONS (train = false)");
    sql("CREATE INDEX ticked ON $T USING btree (c.`d``é`) OPTIONS (train = false)");
    sql("CREATE INDEX timed ON $T USING btree (`unknown to Spark`)");
    assertThatThrownBy(() -> sql("CREATE INDEX upper ON $T USING btree (VEC)"))
        .isInstanceOf(AnalysisException.class)
        .hasMessageContaining("AMBIGUOUS");
    SparkSession exact = SPARK.newSession();
    exact.conf().set("spark.sql.caseSensitive", true);
    exact.sql("CREATE INDEX upper ON lake.`" + path + "` USING btree (Vec)");

    assertAnswersAsScan("nested", "b.id");
    assertAnswersAsScan("spaced", "`local name`");
    assertAnswersAsScan("timed", "`unknown to Spark`");
    assertAnswersAsScan("upper", "`Vec`");
    IndexedTable indexed = new IndexedTable(path, SessionTable.at(SPARK, path));
    assertThat(indexed.indexExists("dotted")).isTrue();
    assertThat(indexed.indexExists("absent")).isFalse();
    assertThat(indexed.listIndexes())
        .extracting(
            (TableIndex i) -> i.indexName() + ":" + String.join("/", i.columns()[0].fieldNames()))
        .contains("dotted:c/x.y", "ticked:c/d`é", "nested:b/id", "upper:Vec");
    assertThat(indexed.listIndexes())
        .extracting((TableIndex i) -> i.indexName() + ":" + i.properties().get("state"))
        .contains("dotted:behind", "nested:current");
  }

  @Test
  void indexesAFieldOfAListsItems() {
    write("pa.Table.from_pylist([{'notes': [{'text': f'word{i}'}]} for i in range(9)])", 5);
    sql("CREATE INDEX words ON $T USING fts (notes.element.text)");
    assertThat(python("print(len(table().to_table(columns=['_score'], full_text_query='word7')))"))
        .isEqualTo("1");
  }

  @Test
  void honoursOptionsInAnyLetterCase() {
    writeEvents();
    sql(
        "CREATE INDEX near ON $T USING ivf_flat (vector OPTIONS (metric = 'dot')) OPTIONS"
            + " (Num_Partitions = 4)");
    assertThat(python("print(table().stats.index_stats('near')['indices'][0]['num_partitions'])"))
        .isEqualTo("4");
    assertThat(python("print(recall(table(), 'vector', 'dot'))")).isEqualTo("1.0");
    Search everywhere = Search.vector("near", Collections.nCopies(16, 0.5)).option("nprobes", 4);
    assertRecallAtLeast(TableSettings.of(path), 1, List.of(everywhere));
  }

  @Test
  void namesTheCauseOfBadInputAndCommitsNothing() {
    assertThatThrownBy(() -> sql("CREATE INDEX i ON $T USING btree (id)"))
        .hasMessageContainingAll("TABLE_OR_VIEW_NOT_FOUND", "a table.lance");
    writeEvents();
    assertThatThrownBy(() -> sql("CREATE INDEX i ON $T USING btree (amuont)"))
        .hasMessageContaining("amuont");
    assertRefused("USING btre (id)", "btree");
    assertRefused("(id)", "USING");
    assertRefused("USING btree (id, amount)", "one column");
    assertRefused("USING btree (vector)", "vector");
    assertRefused("USING ivf_flat (vector) OPTIONS (num_partitons = 4)", "'num_partitions'?");
    assertRefused("USING btree (id) OPTIONS (sort = 'spark')", "native");
    assertRefused("USING btree (id) OPTIONS (replace = 'yes')", "replace");
    assertRefused("USING btree (id) OPTIONS (index_uuid = 'x')", "index_uuid");
    assertThat(python("print(table().version)")).isEqualTo("1");
  }

  private void assertRefused(String clauses, String named) {
    assertThatThrownBy(() -> sql("CREATE INDEX i ON $T " + clauses))
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContaining(named);
  }

  @Test
  void saysThatItDoesNotChangeTables() {
    writeEvents();
    assertThatThrownBy(() -> sql("DROP TABLE $T")).hasMessageContaining("cannot drop a table");
    assertThat(python("print(table().count_rows())")).isEqualTo("2000");
  }

  @Test
  void readsTheCatalogsOptionsFromTheSession() {
    writeEvents();
    SparkSession session = SPARK.newSession();
    String create = "CREATE INDEX i ON lake.`" + path + "` USING btree (id)";
    session.conf().set("spark.sql.catalog.lake.task_memory_budget", "1k");
    assertThatThrownBy(() -> session.sql(create))
        .hasMessageContainingAll("lake.task_memory_budget", "at least 1 MiB");
    session.conf().set("spark.sql.catalog.lake.task_memory_budget", "8m");
    session.conf().set("spark.sql.catalog.lake.worker", "3");
    assertThatThrownBy(() -> session.sql(create))
        .hasMessageContainingAll("lake.worker:", "workers");
    session.conf().unset("spark.sql.catalog.lake.worker");
    session.sql(create);
    assertAnswersAsScan("i", "id");
    assertThatThrownBy(() -> table.optionsOfCatalog("pond"))
        .hasMessageContaining("no catalog pond");
  }
}
