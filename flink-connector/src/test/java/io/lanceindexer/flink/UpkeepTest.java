package io.lanceindexer.flink;

import static io.lanceindexer.flink.Cluster.await;
import static io.lanceindexer.flink.Cluster.checkpoint;
import static io.lanceindexer.flink.Cluster.metric;
import static io.lanceindexer.flink.Events.BY_ID;
import static io.lanceindexer.flink.Events.BY_TEXT;
import static io.lanceindexer.flink.Events.BY_VECTOR;
import static io.lanceindexer.flink.Events.isCovered;
import static java.util.stream.LongStream.range;
import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.IndexConfig;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.RowType;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@ExtendWith({LanceExtension.class, Cluster.class})
class UpkeepTest {
  private static final int CHECKPOINTS = 4;
  private static final List<String> ALL = List.of("by_id", "by_text", "by_vector");

  @TempDir Path table;

  private static JobClient start(LanceSink sink) throws Exception {
    StreamExecutionEnvironment environment = Cluster.environment(2, ExactlyOnceTest.BY_HAND);
    sink.attach(Events.rows(Feed.ids(environment, 0)));
    return environment.executeAsync();
  }

  private void commit(JobClient job, long rows) throws Exception {
    Feed.release(rows);
    checkpoint(job);
    await(rows + " rows", () -> Events.count(table) == rows);
  }

  @Test
  void indexesFollowTheCheckpointsInFewSegmentsAndAVectorIndexWaitsForRows() throws Exception {
    JobClient job =
        start(Events.sink(table).index(BY_ID).index(BY_TEXT).index(BY_VECTOR).upkeepRows(1));
    commit(job, 20);
    await("two indexes", () -> isCovered(table, "by_id") && isCovered(table, "by_text"));
    assertThat(isCovered(table, "by_vector")).isFalse();
    assertThat(metric(job, "by_vector.unindexedRows")).isEqualTo(20);
    assertThat(metric(job, "by_vector.consecutiveFailures")).isZero();

    long rows = 0;
    for (int checkpoint = 1; checkpoint < CHECKPOINTS; checkpoint++) {
      rows = 2000 + checkpoint * 100L;
      commit(job, rows);
      await("all indexes", () -> ALL.stream().allMatch(index -> isCovered(table, index)));
    }

    Events.assertAnswers(table, rows);
    for (String index : ALL) {
      await("the metrics", () -> metric(job, index + ".unindexedRows") == 0);
      String segments =
          Events.python(
              table,
              "print(*(len(i.segments) for i in t.describe_indices() if i.name == '"
                  + index
                  + "'))");
      assertThat(Long.parseLong(segments)).isBetween(1L, 12L);
      await("the segments", () -> metric(job, index + ".segments") == Long.parseLong(segments));
      assertThat(metric(job, index + ".indexLagMillis")).isZero();
    }
    assertThat(metric(job, "numRecordsSend")).isEqualTo(rows);
    assertThat(metric(job, "bytesRewritten")).isPositive();
    assertThat(metric(job, "numBytesSend") + metric(job, "bytesRewritten"))
        .isEqualTo(
            Long.parseLong(
                Events.python(
                    table,
                    "import pathlib",
                    "print(sum(f.stat().st_size for f in pathlib.Path(t.uri,"
                        + " 'data').iterdir()))")));
    assertThat(Cluster.metrics(job.getJobID(), "lastCommitMillis")).isNotEmpty();
  }

  @Test
  void failingIndexingStopsNoCheckpointShowsInAMetricAndIsCaughtUp() throws Exception {
    Path obstacle = Files.createFile(table.resolve("_indices"));
    JobClient job = start(Events.sink(table).index(BY_ID).upkeepInterval(Duration.ofMillis(100)));
    commit(job, 100);
    int starts = Feed.starts();
    await("a failure", () -> metric(job, "by_id.consecutiveFailures") > 0);
    commit(job, 300);
    await("the backlog", () -> metric(job, "by_id.unindexedRows") == 300);
    assertThat(metric(job, "by_id.indexLagMillis")).isPositive();

    Files.delete(obstacle);
    await("the index", () -> isCovered(table, "by_id"));
    await("the all-clear", () -> metric(job, "by_id.consecutiveFailures") == 0);
    assertThat(Feed.starts()).isEqualTo(starts);

    // A restart finds the rows that the job had committed and not indexed.
    commit(job, 400);
    Feed.fail();
    await("the index", () -> isCovered(table, "by_id"));
    Events.assertIds(table, range(0, 400));
    Events.assertIndexEqualsScan(table, "id >= 0", "id = 399");
  }

  @Test
  void aStopThatDrainsEndsFullyIndexed(@TempDir Path savepoints) throws Exception {
    JobClient job = start(Events.sink(table).index(BY_ID).upkeepRows(1_000_000));
    commit(job, 100);
    Feed.release(150);

    Cluster.stop(job, savepoints, /* drain= */ true);

    Events.assertIds(table, range(0, 150));
    assertThat(isCovered(table, "by_id")).isTrue();
    Events.assertIndexEqualsScan(table, "id >= 0", "id = 149");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "execution.runtime-mode=BATCH",
        "execution.runtime-mode=STREAMING",
        "execution.checkpointing.interval=100ms"
      })
  void aBoundedInputEndsFullyIndexed(String mode) throws Exception {
    StreamExecutionEnvironment environment =
        Cluster.environment(2, mode, "restart-strategy.type=none");
    Events.sink(table)
        .index(BY_ID)
        .index(BY_TEXT)
        .index(BY_VECTOR, 1_000_000)
        .upkeepParallelism(3)
        .attach(Events.rows(environment.fromSequence(0, 599)));
    JobClient job = environment.executeAsync();
    Cluster.finish(job);

    assertThat(ALL).allMatch(index -> isCovered(table, index));
    Events.assertAnswers(table, 600);
    if (mode.contains("runtime-mode")) {
      assertThat(Events.python(table, "print(len(t.get_fragments()))")).isEqualTo("1");
      // A result of each index's task at least, the round, and word from three workers.
      assertThat(Cluster.recordsIn(job.getJobID(), "Upkeep advance-1"))
          .isGreaterThanOrEqualTo(3 + 1 + 3);
    }
  }

  @Test
  void anIndexThatOthersCompactionsEmptiedIsMendedWithoutANewRow() throws Exception {
    Pylance.run(
        String.join(
            "\n",
            "t = lance.write_dataset(pa.table({'id': range(400)}), sys.argv[1],"
                + " max_rows_per_file=100)",
            "t.create_scalar_index('id', 'BTREE', name='by_id')",
            "t.optimize.compact_files(target_rows_per_fragment=200, defer_index_remap=True)",
            "lance.dataset(t.uri).optimize.compact_files()"),
        table);
    String lookUp = "print(t.count_rows('id = 7'))";
    assertThat(Events.python(table, lookUp)).isEqualTo("0");

    StreamExecutionEnvironment environment = Cluster.environment(2, ExactlyOnceTest.BY_HAND);
    RowType type = Events.rowType("id BIGINT");
    LanceSink.to(table.toString(), type)
        .index(BY_ID)
        .attach(
            Feed.ids(environment, 400)
                .map(id -> (RowData) GenericRowData.of(id), InternalTypeInfo.of(type)));
    environment.executeAsync();

    await("the mended index", () -> Events.python(table, lookUp).equals("1"));
    Events.assertIndexEqualsScan(table, "id >= 0", "id = 399");
  }

  @Test
  void centroidsThatTheUserGaveSurviveRoundsThatJoinEverySegment() throws Exception {
    float[][] centroids = new float[2][Events.DIMENSION];
    centroids[0][0] = 9;
    centroids[1][1] = 9;
    IndexConfig given =
        IndexConfig.of("by_vector", "vector", "ivf_flat")
            .option("ivf_centroids", Arrays.deepToString(centroids));
    JobClient job = start(Events.sink(table).index(given).upkeepRows(1));
    for (long rows : new long[] {300, 900, 2700}) {
      commit(job, rows);
      await("the index", () -> isCovered(table, "by_vector"));
    }

    String stored =
        Events.python(
            table, "print(*(s['centroids'] for s in t.stats.index_stats('by_vector')['indices']))");
    assertThat(stored).as("one segment").isEqualTo(Arrays.deepToString(centroids));
  }

  @Test
  void theLastCatchUpSpillsIntoFlinksTemporaryFolder() throws Exception {
    StreamExecutionEnvironment environment =
        Cluster.environment(2, "execution.checkpointing.interval=200ms");
    Events.sink(table)
        .index(IndexConfig.of("by_text", "text", "btree").option("build_partitions", 4))
        .upkeepInterval(Duration.ofDays(1))
        .upkeepMemory(1 << 20)
        .attach(Events.rows(environment.fromSequence(0, 199_999)));
    JobClient job = environment.executeAsync();

    Set<Path> folders = new HashSet<>();
    CompletableFuture<?> end = job.getJobExecutionResult();
    while (!end.isDone()) {
      folders.addAll(foldersOfUnnamedFiles());
      Thread.sleep(2);
    }
    Cluster.finish(job);

    assertThat(isCovered(table, "by_text")).isTrue();
    assertThat(folders).isNotEmpty().allMatch(path -> path.startsWith(Cluster.temporaryFolder()));
  }

  /** A spill file has no name, so only this process's descriptors show where it is. */
  private static Set<Path> foldersOfUnnamedFiles() {
    Set<Path> folders = new HashSet<>();
    for (File descriptor : new File("/proc/self/fd").listFiles()) {
      try {
        Path file = Files.readSymbolicLink(descriptor.toPath());
        if (file.toString().matches(".*/(#\\d+|\\.tmp\\w+) \\(deleted\\)")) {
          folders.add(file.getParent());
        }
      } catch (IOException closedMeanwhile) {
        continue;
      }
    }
    return folders;
  }
}
