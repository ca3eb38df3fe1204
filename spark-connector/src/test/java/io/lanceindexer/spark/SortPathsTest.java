package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.Committed;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.util.List;
import org.apache.spark.TaskContext;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.util.TaskCompletionListener;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SortPathsTest extends SparkTestBase {
  @ParameterizedTest
  @ValueSource(strings = {"native", "engine"})
  @Retention(RetentionPolicy.RUNTIME)
  @interface OnBothPaths {}

  private CreateAction create(String sort, int partitions) {
    return table
        .create("i", "x", "btree")
        .option("sort", sort)
        .option("build_partitions", partitions);
  }

  /** The rows of the index's pages, as {@code pages}, beside the column's values, as {@code x}. */
  private void assertOfPages(String... assertions) {
    python(
        "(segment,) = segment_ids(table(), 'i')",
        "pages = lance.file.LanceFileReader(f'{path}/_indices/{segment}/page_data.lance')",
        "pages, x = pages.read_all().to_table(), table().to_table()['x']",
        String.join("\n", assertions));
  }

  private static List<TaskContext> buildTasks(String sort) {
    List<List<TaskContext>> stages =
        TaskProbe.stagesOf(sort.equals("engine") ? "scan keys and build" : "split and build");
    return stages.get(stages.size() - 1);
  }

  @OnBothPaths
  void aFirstRangeOfNullsHidesNoRow(String sort) {
    write("pa.table({'x': [None, None, 3, 8]})", 2);
    create(sort, 2).execute();
    assertThat(python("print(*table().to_table(filter='x != 5')['x'])")).isEqualTo("3 8");
    assertAnswersAsScan("i", "x");
  }

  @OnBothPaths
  void sortsNansZerosAndInfinitiesAsLanceDoes(String sort) {
    String ordered = "[-np.nan, -np.inf, -1.5, -0.0, 0.0, 1.5, np.inf, np.nan]";
    write("pa.table({'x': np.random.default_rng(0).permutation(" + ordered + " * 5)})", 7);
    create(sort, 5).option("zone_size", 4).execute();
    assertOfPages(
        "assert pages['values'].to_numpy().tobytes() == np.repeat(" + ordered + ", 5).tobytes()");
    assertAnswersAsScan("i", "x");
  }

  @OnBothPaths
  void keepsLargeStringsExactAcrossBatches(String sort) {
    // UTF-16 orders the last two letters the other way round.
    write(
        "pa.table({'x': pa.array([None if i % 11 == 0 else 'a\\0é\\uffee\\U0001f600'[i % 5]"
            + " * (i % 9) + str(i % 977) * (i % 3) for i in range(80_000)], pa.large_string())})",
        50_000);
    python("table().delete('_rowid % 13 = 1')");
    create(sort, 2).execute();
    assertOfPages(
        "right = sorted(x.to_pylist(), key=lambda v: (v is not None, (v or '').encode()))",
        "assert pages['values'].to_pylist() == right");
    assertThat(table.verify("i").faults()).isEmpty();
  }

  @OnBothPaths
  void tasksThatRunTwiceAddEachRowOnce(String sort) {
    write("pa.table({'x': range(12)})", 1);
    TaskProbe.beforeEachTask(
        task -> {
          if (task.partitionId() == 0 && task.attemptNumber() == 0) {
            task.addTaskCompletionListener(
                (TaskCompletionListener)
                    done -> {
                      throw new IllegalStateException("lost after its work was done");
                    });
          }
        });
    create(sort, 3).execute();
    assertThat(buildTasks(sort)).hasSize(4);
    assertOfPages("assert pages['values'].to_pylist() == list(range(12))");
  }

  @OnBothPaths
  void spreadsNullsAndAFrequentValueOverEveryTask(String sort) {
    write("pa.table({'x': [None, 7] * 3000})", 1000);
    create(sort, 6).execute();
    assertThat(buildTasks(sort))
        .hasSize(6)
        .allMatch(task -> task.taskMetrics().shuffleReadMetrics().recordsRead() > 0);
    assertAnswersAsScan("i", "x");
  }

  @OnBothPaths
  void buildsPartitionsThatGetNoRow(String sort) {
    write("pa.table({'x': [5, 4]})", 1);
    assertThat(create(sort, 5).execute().rows()).isEqualTo(2);
    assertAnswersAsScan("i", "x");

    python("table().delete('true')");
    assertThat(create(sort, 5).replace(true).execute().rows()).isZero();
    assertThat(python("print(table().count_rows('x = 5'))")).isEqualTo("0");
  }

  @OnBothPaths
  void mergesEachSegmentInATaskOfItsOwn(String sort) {
    write("events(0, 2000).select(['amount']).rename_columns(['x'])", 250);
    Committed built = create(sort, 4).option("num_segments", 2).execute();
    assertThat(built.segments()).hasSize(2);
    assertThat(TaskProbe.stagesOf("merge").get(0)).hasSize(2);
    assertAnswersAsScan("i", "x");
  }

  @OnBothPaths
  void buildsInASessionThatIsSetUpAsForHive(String sort) {
    write("pa.table({'x': [5, None, 4, 7]})", 2);
    SparkSession session = SPARK.newSession();
    session.conf().set("spark.sql.ansi.enabled", false);
    session.conf().set("spark.sql.storeAssignmentPolicy", "LEGACY");
    session.conf().set("spark.sql.adaptive.enabled", false);
    session.conf().set("spark.sql.codegen.wholeStage", false);
    table = IndexActions.on(session, path);
    create(sort, 2).execute();
    assertAnswersAsScan("i", "x");
  }

  @Test
  void movesBlocksAndNotRowsByDefault() {
    write("pa.table({'x': np.random.default_rng(0).permutation(20_000)})", 5000);
    table.create("i", "x", "btree").execute();
    assertThat(buildTasks("native"))
        .allMatch(task -> task.taskMetrics().shuffleReadMetrics().recordsRead() <= 4);
    assertAnswersAsScan("i", "x");
  }
}
