package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.NotFoundException;
import io.lanceindexer.Search;
import io.lanceindexer.spark.internal.task.SparkLine;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.AnalysisException;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.catalyst.parser.ParseException;
import org.junit.jupiter.api.Test;

/** What the session extension adds. Other connectors' extensions stand on both sides of it. */
class ExtensionTest extends SparkTestBase {
  private Dataset<Row> query(String sql) {
    return SPARK.sql(sql, Map.<String, Object>of("t", "lake.`" + path + "`"));
  }

  @Test
  void showsAndDescribesIndexes() {
    writeEvents();
    table.create("by_id", "id", "btree").execute();
    for (String show :
        List.of(
            "SHOW INDEXES FROM $T", "/* a */ -- b\n show index in $T ;", "SHOW INDEXES ON $T")) {
      assertThat(sql(show)).hasSize(1).isEqualTo(sql("CALL lake.system.list_indexes($P)"));
    }
    assertThat(sql("DESCRIBE EXTENDED $T"))
        .map(row -> row.getString(0) + " " + row.getString(1))
        .anyMatch(line -> line.startsWith("Location ") && line.endsWith("table.lance"))
        .contains(
            "Table Properties [dimension.vector=16,index.by_id=btree on id (current),version=2]");
  }

  @Test
  void explainsTheSizeOfABuildAndWritesNothing() {
    writeEvents();
    String files = "import os; print(sorted(os.listdir(path)), table().version)";
    String before = python(files);
    String create = "EXPLAIN CREATE INDEX i ON $T USING ivf_flat (VECTOR) OPTIONS ";
    assertThat(sql(create + "(num_segments = 2)").get(0).getString(0))
        .contains("rows: 2000\n", "fragments: 4\n", "segments: 2\n");
    assertThatThrownBy(() -> sql(create + "(segments = 2)")).hasMessageContaining("segments");
    assertThat(python(files)).isEqualTo(before);
  }

  @Test
  void leavesAllElseToOtherConnectorsAndToSpark() {
    for (String other : List.of("Earlier", "Later")) {
      for (String statement :
          List.of("SHOW INDEXES FROM %s.db.t", "CALL %s.system.maintain('t')")) {
        assertThat(sql(String.format(statement, other)).get(0).getString(0)).isEqualTo(other);
      }
    }
    assertThatThrownBy(() -> sql("SHOW INDEXES FROM db.t")).isInstanceOf(ParseException.class);
    assertThatThrownBy(() -> sql("SELEC 1")).isInstanceOf(ParseException.class);
    assertThatThrownBy(() -> query("SELECT :unbound")).isInstanceOf(AnalysisException.class);
    assertThat(SPARK.sql("SELECT ? + 1", new Object[] {2}).first().getInt(0)).isEqualTo(3);
  }

  @Test
  void aSearchRunsWhenItsQueryDoes() {
    writeEvents();
    table.create("words", "text", "fts").execute();
    TaskProbe.reset();
    String search = "SELECT * FROM lance_search(:t, index => 'words', ";
    Dataset<Row> hits = query(search + "text => 'zox', k => 7, columns => array('id'))");
    assertThat(hits.columns()).containsExactly("id", "_score");
    assertThat(hits.queryExecution().executedPlan().toString()).contains("Lance index words");
    assertThat(TaskProbe.stagesOf("search")).isEmpty();

    Search same = Search.text("words", "zox").limit(7).select("id");
    List<Row> before = table.search(same).collectAsList();
    python("table().delete('id = " + before.get(0).get(0) + "')");
    assertThat(hits.collectAsList())
        .isEqualTo(table.search(same).collectAsList())
        .isNotEqualTo(before);
    assertThat(
            query(search + "text => 'zox', k => 7, columns => array('id'), version => 2)")
                .collectAsList())
        .isEqualTo(before);
    assertThat(query(search + "text => 'zox', filter => 'id < 0')").collectAsList()).isEmpty();

    Map.of(
            "text => 'a', query => '{}')", "exactly one of",
            "txet => 'a')", "no argument txet",
            "text => 'a', k => 'many')", "k must be INT",
            "text => 'a', k => 1, k => 2)", "twice",
            "text => uuid())", "constant",
            "text => 'a', options => map('mdoe', 'x'))", "mdoe",
            "text => 'a', columns => array('absent'))", "absent")
        .forEach(
            (arguments, cause) ->
                assertThatThrownBy(() -> query(search + arguments)).hasMessageContaining(cause));
    assertThatThrownBy(() -> query("SELECT * FROM lance_search(:t, 'wrods', 'a')"))
        .isInstanceOf(NotFoundException.class);
    assertThatThrownBy(() -> query("SELECT * FROM lance_search('docs', 'words', 'a')"))
        .hasMessageContaining("not in a LanceIndexerCatalog");
  }

  @Test
  void searchesAndJoinsVectors() {
    writeEvents();
    table.create("near", "vector", "ivf_flat").option("num_partitions", 1).execute();
    List<Double> vector = Collections.nCopies(16, 0.5);
    List<Row> nearest = table.search(Search.vector("near", vector).limit(3)).collectAsList();
    for (String written : List.of("array_repeat(0.5, 16)", "'" + vector + "'")) {
      String search = "lance_search(:t, 'near', vector => " + written + ", k => 3)";
      assertThat(query("SELECT * FROM " + search).collectAsList()).isEqualTo(nearest);
    }
    sql("CREATE OR REPLACE TEMPORARY VIEW asked AS SELECT 9 AS n, array_repeat(0.5, 16) AS v");
    String join = "lance_neighbours(:t, 'near', queries => 'asked', vector_column => 'v', k => 3)";
    assertThat(query("SELECT j.neighbour.* FROM " + join + " j WHERE n = 9").collectAsList())
        .isEqualTo(nearest);
  }

  @Test
  void aJarOfAnotherLineNamesTheRightOne() {
    boolean isOld = SPARK.version().startsWith("3.");
    assertThatThrownBy(() -> SparkLine.require(isOld ? "4" : "3.5", isOld ? "2.12" : "2.13"))
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContaining("this is Spark " + SPARK.version());
  }
}
