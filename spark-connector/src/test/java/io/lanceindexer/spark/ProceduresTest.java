package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.api.Assumptions.assumeFalse;

import java.util.Map;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.catalyst.plans.logical.CommandResult;
import org.junit.jupiter.api.Test;

class ProceduresTest extends SparkTestBase {
  private Row call(String procedure) {
    return sql("CALL lake.system." + procedure).get(0);
  }

  @Test
  void keepsAnIndexFromSql() {
    writeEvents();
    sql("CREATE INDEX i ON $T USING btree (amount) OPTIONS (zone_size = 64)");
    python("table().insert(events(2000, 4000))");

    Row listed = call("list_indexes($P)");
    assertThat(listed.<String>getAs("column")).isEqualTo("amount");
    assertThat(listed.<Long>getAs("unindexed_rows")).isEqualTo(2000);
    assertThat(listed.getJavaMap(listed.fieldIndex("options"))).containsEntry("zone_size", "64");
    assertThat(listed.<String>getAs("state")).isEqualTo("behind");

    Row refreshed =
        call("refresh_index(name => 'i', table => $P, options => map('sort', 'engine'))");
    assertThat(refreshed.<Long>getAs("rows")).isEqualTo(2000);
    assertThat(TaskProbe.stagesOf("scan keys and build")).isNotEmpty();

    Row optimized = call("OPTIMIZE_INDEX($P, 'i')");
    assertThat(optimized.getList(optimized.fieldIndex("segments")))
        .containsExactly(python("print(*segment_ids(table(), 'i'))"));
    assertAnswersAsScan("i", "amount");

    assertThat(call("verify_index($P, 'i')").<Boolean>getAs("is_right")).isTrue();
    assertThat(call("clean_builds($P)").<Integer>getAs("files")).isZero();
    assertThat(call("clean_builds($P, 2, dry_run => true)").getList(0)).isEmpty();
  }

  @Test
  void tunesTheSearchesOfAVectorIndex() {
    python(
        "from harness.manual import rows",
        "lance.write_dataset(rows(), path, max_rows_per_file=250)");
    sql("CREATE INDEX i ON $T USING ivf_flat (embedding) OPTIONS (num_partitions = 2)");

    Row tuned = call("tune_index($P, 'i', 1.0, k => 100, queries => 40)");

    assertThat(tuned.getJavaMap(tuned.fieldIndex("options"))).isEqualTo(Map.of("nprobes", "2"));
    assertThat(tuned.<Double>getAs("recall")).isEqualTo(1);
    assertThat(tuned.<Integer>getAs("queries")).isEqualTo(40);
    assertThat(TaskProbe.stagesOf("brute force")).isNotEmpty();
    assertThatThrownBy(() -> call("tune_index($P, 'i', 95)")).hasMessageContaining("at most 1");
  }

  @Test
  void listsADamagedIndexWithTheCauseUntilARefresh() {
    writeEvents();
    sql("CREATE INDEX i ON $T USING btree (id)");
    python(
        "table().optimize.compact_files(target_rows_per_fragment=1000, defer_index_remap=True)",
        "table().optimize.compact_files()");
    Row damaged = call("list_indexes($P)");
    assertThat(damaged.<String>getAs("state")).isEqualTo("damaged");
    assertThat(damaged.<String>getAs("cause")).isNotBlank();

    call("refresh_index($P, 'i')");
    Row mended = call("list_indexes($P)");
    assertThat(mended.<String>getAs("state")).isEqualTo("current");
    assertThat(mended.<String>getAs("cause")).isNull();
  }

  @Test
  void createsSeveralIndexesInOneVersionAndOnlyOnce() {
    writeEvents();
    String create =
        "CALL lake.system.create_indexes(:table, indexes => array("
            + "map('name', :name, 'column', 'id', 'type', 'btree', 'zone_size', '64'),"
            + "map('name', 'by_label', 'column', 'label', 'type', 'bitmap')))";
    Dataset<Row> built = SPARK.sql(create, Map.<String, Object>of("table", path, "name", "it's"));
    assertThat(python("print(table().version)")).isEqualTo("2");
    // A Connect server runs the statement again for each action, unless it was a command.
    assertThat(built.queryExecution().commandExecuted()).isInstanceOf(CommandResult.class);
    assertThat(built.select("name", "version").collectAsList())
        .map(row -> row.mkString(" "))
        .containsExactly("it's 2", "by_label 2");
    assertAnswersAsScan("it's", "id");
    assertAnswersAsScan("by_label", "label");

    call("drop_index($P, 'by_label')");
    assertThat(indexNames()).isEqualTo("it's");
    assertThatThrownBy(() -> call("create_indexes($P, array(map('name', 'i')))"))
        .hasMessageContaining("name, column and type");
  }

  @Test
  void listsItsProceduresWhereSparkCan() {
    assumeFalse(SPARK.version().startsWith("3."));
    assertThat(sql("SHOW PROCEDURES IN lake.system"))
        .hasSize(9)
        .anyMatch(row -> row.mkString().contains("verify_index"));
  }

  @Test
  void namesTheCauseOfABadCall() {
    writeEvents();
    assertThatThrownBy(() -> call("refresh($P, 'i')")).hasStackTraceContaining("refresh_index");
    assertThatThrownBy(() -> call("refresh_index($P)")).hasMessageContaining("name");
    assertThatThrownBy(() -> call("refresh_index($P, NULL)")).hasMessageContaining("name cannot");
    assertThatThrownBy(() -> call("refresh_index($P, 'i', map('sort', NULL))"))
        .hasMessageContaining("sort cannot");
    assertThatThrownBy(() -> call("verify_index($P, 'absent')")).hasMessageContaining("absent");
    assertThatThrownBy(() -> call("clean_builds($P, -1)")).hasMessageContaining("negative");
  }
}
