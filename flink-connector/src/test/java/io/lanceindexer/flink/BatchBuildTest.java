package io.lanceindexer.flink;

import static io.lanceindexer.testing.IndexAssertions.assertEqualsOneNode;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.Committed;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.LanceIndexerException;
import io.lanceindexer.Maintained;
import io.lanceindexer.Maintenance;
import io.lanceindexer.NotFoundException;
import io.lanceindexer.Search;
import io.lanceindexer.TableSettings;
import io.lanceindexer.Upkeep;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import io.lanceindexer.testing.TrainedInRounds;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

@ExtendWith({LanceExtension.class, Cluster.class})
class BatchBuildTest {
  @TempDir Path table;
  private FlinkIndexBuilder builder;

  /** The values are those that Java and Flink order otherwise than Lance does. */
  @BeforeEach
  void write() {
    Pylance.run(
        String.join(
            "\n",
            "import random",
            "rng, nan, inf = random.Random(5), float('nan'), float('inf')",
            "odd = [None, nan, -nan, inf, -inf, 0.0, -0.0]",
            "words = [None, '', 'a', 'a\\0', 'ab', '\\xe9', '\\uff5e', '\\U0001f600']",
            "rows = pa.table({",
            "    'x': [rng.choice([*odd, rng.gauss(0, 9), rng.gauss(0, 9)]) for _ in range(3000)],",
            "    's': [rng.choice([*words, f'w{rng.randrange(50)} b']) for _ in range(3000)]})",
            "lance.write_dataset(rows, sys.argv[1], max_rows_per_file=700)"),
        table);
    builder = FlinkIndexBuilder.of(TableSettings.of(table.toString()).workers(2));
  }

  @ParameterizedTest
  @CsvSource({"s, native, 1", "s, engine, 1", "x, engine, 2"})
  void aBTreeEqualsAScan(String column, String sort, int segments) {
    Committed committed =
        builder.execute(
            IndexConfig.of("i", column, "btree")
                .option("sort", sort)
                .option("num_segments", segments)
                .option("build_partitions", 5)
                .option("zone_size", 32));

    assertThat(committed.segments()).hasSize(segments);
    assertThat(committed.rows()).isEqualTo(3000);
    String[] values =
        column.equals("s") ? new String[] {"'a'", "'é'"} : new String[] {"-1.5", "4.0"};
    Events.assertIndexEqualsScan(
        table,
        column + " IS NULL",
        column + " <= " + values[0],
        column + " > " + values[1],
        column + " != " + values[0]);
  }

  @Test
  void partitionsThatGetNoRowAreBuiltToo() {
    Events.python(table, "t.delete('_rowid > 0')", "t.update({'x': '1.0'})");

    builder.execute(
        IndexConfig.of("i", "x", "btree").option("sort", "engine").option("build_partitions", 3));

    Events.assertIndexEqualsScan(table, "x = 1");
  }

  @Test
  void eachRoundOfTrainingIsAJob(@TempDir Path vectors) throws Exception {
    TrainedInRounds.writeTable(vectors);
    TableSettings settings = TableSettings.of(vectors.toString()).workers(2);
    String training = "Lance index near: train";
    long earlier = Cluster.jobsNamed(training);

    FlinkIndexBuilder.of(settings.taskMemoryBudget(TrainedInRounds.TASK_MEMORY))
        .execute(TrainedInRounds.CONFIG);

    assertThat(Cluster.jobsNamed(training) - earlier).isEqualTo(2);
    TrainedInRounds.assertTrained(vectors);
  }

  @Test
  void anIndexOfFragmentsIsBuiltRefreshedAndVerified() {
    builder.execute(IndexConfig.of("i", "s", "fts"));
    Events.python(table, "t.insert(pa.table({'x': [1.0], 's': ['newcomer']}))");
    assertThat(Events.isCovered(table, "i")).isFalse();

    builder.execute(Upkeep.refresh("i"));

    assertThat(Events.isCovered(table, "i")).isTrue();
    String hits =
        "print(t.to_table(full_text_query='newcomer', fast_search=True)['x'].to_pylist())";
    assertThat(Events.python(table, hits)).isEqualTo("[1.0]");
    assertThat(builder.verify("i").faults()).isEmpty();
    assertEqualsOneNode(
        TableSettings.of(table.toString()), List.of(Search.text("i", "w7 newcomer")));
  }

  @Test
  void severalIndexesShareOneCommitAndMaintenanceCompactsUnderThem() {
    builder.executeAll(List.of(IndexConfig.of("i", "x", "btree"), IndexConfig.of("j", "s", "fts")));
    assertThat(Events.version(table)).isEqualTo(2);
    Events.python(
        table,
        "t.delete('x > 0')",
        "for _ in range(3): t.insert(pa.table({'x': [1.0], 's': ['newcomer']}))");
    long rows = Events.count(table);

    Maintained done = builder.maintain(Maintenance.defaults());

    assertThat(done.fragmentsBefore()).isEqualTo(8);
    assertThat(Events.python(table, "print(len(t.get_fragments()))"))
        .isEqualTo(Integer.toString(done.fragmentsAfter()));
    assertThat(done.fragmentsAfter()).isLessThan(3);
    assertThat(Events.count(table)).isEqualTo(rows);
    assertThat(List.of("i", "j")).allMatch(index -> Events.isCovered(table, index));
    Events.assertIndexEqualsScan(table, "x = 1", "x < 0");
    assertThat(builder.verify("j").faults()).isEmpty();
    assertThat(builder.maintain(Maintenance.defaults()).changed()).isFalse();
  }

  @Test
  void aHybridSearchIsOneJobForEachRound(@TempDir Path docs) throws Exception {
    Pylance.run(
        "from harness.manual import rows\n"
            + "lance.write_dataset(rows(), sys.argv[1], max_rows_per_file=500)",
        docs);
    TableSettings settings = TableSettings.of(docs.toString()).workers(2);
    Search hybrid =
        Search.text("words", "red fox").andVector("near", List.of(1, 0, 2)).offset(2).select("id");
    long earlier = Cluster.jobsNamed("Lance index words: search");

    try (DistributedIndexBuilder local = settings.open();
        RootAllocator allocator = new RootAllocator()) {
      local.execute(IndexConfig.of("words", "text", "fts").option("num_segments", 2));
      local.execute(IndexConfig.of("near", "embedding", "ivf_flat").option("num_partitions", 1));
      assertThat(shown(FlinkIndexBuilder.of(settings).search(hybrid, allocator)))
          .hasLineCount(11)
          .isEqualTo(shown(local.search(hybrid, allocator)));
      assertThatThrownBy(() -> FlinkIndexBuilder.of(settings).search(hybrid.alsoIn("x"), allocator))
          .isInstanceOf(NotFoundException.class);
    }
    assertThat(Cluster.jobsNamed("Lance index words: search") - earlier).isEqualTo(1);
  }

  private static String shown(ArrowReader rows) throws IOException {
    try (rows) {
      assertThat(rows.loadNextBatch()).isTrue();
      return rows.getVectorSchemaRoot().contentToTSVString();
    }
  }

  @Test
  void aTaskThatFailsThrowsItsOwnExceptionAndCommitsNothing() {
    String lost =
        Events.python(
            table,
            "import os",
            "name = t.get_fragments()[1].data_files()[0].path",
            "os.remove(os.path.join(t.uri, 'data', name))",
            "print(name)");

    assertThatThrownBy(() -> builder.execute(IndexConfig.of("i", "s", "fts")))
        .isInstanceOf(LanceIndexerException.class)
        .hasMessageContaining(lost)
        .hasMessageNotContaining("the engine failed");
    assertThat(Events.version(table)).isEqualTo(1);
  }
}
