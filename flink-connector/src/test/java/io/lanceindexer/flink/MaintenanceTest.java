package io.lanceindexer.flink;

import static io.lanceindexer.flink.Cluster.await;
import static io.lanceindexer.flink.Cluster.checkpoint;
import static io.lanceindexer.flink.Cluster.metric;
import static io.lanceindexer.flink.Events.BY_ID;
import static io.lanceindexer.flink.Events.BY_TEXT;
import static io.lanceindexer.flink.Events.BY_VECTOR;
import static io.lanceindexer.flink.Events.isCovered;
import static java.util.stream.LongStream.concat;
import static java.util.stream.LongStream.range;
import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.Maintenance;
import io.lanceindexer.TableSettings;
import io.lanceindexer.testing.LanceExtension;
import java.nio.file.Path;
import java.time.Duration;
import java.util.stream.LongStream;
import java.util.stream.Stream;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

/** The sink's own compactions and cleanups. */
@ExtendWith({LanceExtension.class, Cluster.class})
class MaintenanceTest {
  private static final int CHECKPOINTS = Integer.getInteger("lanceindexer.checkpoints", 25);

  @TempDir Path table;

  private static JobClient start(LanceSink sink, String... options) throws Exception {
    String[] all =
        Stream.concat(Stream.of(ExactlyOnceTest.BY_HAND), Stream.of(options))
            .toArray(String[]::new);
    StreamExecutionEnvironment environment = Cluster.environment(2, all);
    sink.attach(Events.rows(Feed.ids(environment, 0)));
    return environment.executeAsync();
  }

  private LanceSink cleaningSink() {
    return Events.sink(table)
        .upkeepInterval(Duration.ZERO)
        .upkeepKeepVersions(Duration.ofSeconds(1));
  }

  private void commit(JobClient job, long position, long rows) throws Exception {
    Feed.release(position);
    checkpoint(job);
    await(rows + " rows", () -> Events.count(table) >= rows);
  }

  private long fragments() {
    return Long.parseLong(Events.python(table, "print(len(t.get_fragments()))"));
  }

  private void awaitOneVersion() throws Exception {
    Path versions = table.resolve("_versions");
    await(
        "the cleanup",
        () -> versions.toFile().list((folder, name) -> name.endsWith(".manifest")).length == 1);
  }

  @Test
  @Timeout(3600) // For a run with many checkpoints. Each wait has a limit of its own.
  void afterManyCheckpointsTheTableHasFewFragmentsLittleGarbageAndEachRowOnce() throws Exception {
    JobClient job = start(cleaningSink().index(BY_ID).index(BY_TEXT).index(BY_VECTOR, 2000));
    long rows = 0;
    long mostFragments = 0;
    for (int checkpoint = 0; checkpoint < CHECKPOINTS; checkpoint++) {
      rows += 100;
      commit(job, rows, rows);
      mostFragments = Math.max(mostFragments, metric(job, "plan.0.fragments"));
      assertThat(metric(job, "maintenanceFailures")).isZero();
    }
    await(
        "all indexes",
        () -> Stream.of(BY_ID, BY_TEXT, BY_VECTOR).allMatch(i -> isCovered(table, i.name())));
    awaitOneVersion();

    String[] bytes =
        Events.python(
                table,
                "import pathlib",
                "root = pathlib.Path(t.uri)",
                "size = lambda at: sum(f.stat().st_size for f in at.rglob('*') if f.is_file())",
                "files = [f.path for part in t.get_fragments() for f in part.data_files()]",
                "data = sum((root / 'data' / name).stat().st_size for name in files)",
                "segments = [s.uuid for i in t.describe_indices() for s in i.segments]",
                "indexes = sum(size(root / '_indices' / str(uuid)) for uuid in segments)",
                "print(data + indexes, size(root), len(segments))")
            .split(" ");
    System.out.printf(
        "%d checkpoints: %d fragments (at most %d), %s segments, %s live bytes, %s on disk,"
            + " %d appended, %d rewritten%n",
        CHECKPOINTS,
        fragments(),
        mostFragments,
        bytes[2],
        bytes[0],
        bytes[1],
        metric(job, "numBytesSend"),
        metric(job, "bytesRewritten"));
    assertThat(fragments()).isLessThanOrEqualTo(30);
    assertThat(Long.parseLong(bytes[1])).isLessThanOrEqualTo(3 * Long.parseLong(bytes[0]));
    Events.assertAnswers(table, rows);
    await("the gauge", () -> metric(job, "plan.0.fragments") == fragments());
    assertThat(metric(job, "fragmentsRewritten")).isGreaterThan(2L * CHECKPOINTS - fragments());
  }

  @Test
  void replaysAddNothingAndSavedRowsSurviveOnceTheirVersionsAndFragmentsAreGone(
      @TempDir Path savepoints) throws Exception {
    JobClient job = start(cleaningSink());
    commit(job, 10, 10);
    await("the compaction", () -> fragments() == 1);
    awaitOneVersion();
    assertThat(table.resolve("data").toFile().list()).hasSize(1);
    Feed.fail();
    commit(job, 20, 20);
    Feed.release(30);
    String savepoint =
        job.triggerSavepoint(savepoints.toString(), SavepointFormatType.NATIVE).get();
    job.cancel().get();
    await("the end", () -> job.getJobStatus().get().isTerminalState());

    // Lance's own cleanup would take files of this age that no version names.
    Events.python(
        table,
        "import os, pathlib",
        "t.insert(pa.table({'id': [1000]}))",
        "for file in pathlib.Path(t.uri, 'data').iterdir(): os.utime(file, (1e9, 1e9))");
    FlinkIndexBuilder.of(TableSettings.of(table.toString()).workers(2))
        .maintain(Maintenance.defaults().option("keep_versions", 0));
    awaitOneVersion();

    commit(start(cleaningSink(), "execution.state-recovery.path=" + savepoint), 40, 41);
    Events.assertIds(table, concat(range(0, 40), LongStream.of(1000)));
  }

  @Test
  void racesWithAnotherToolsDeletesAndCompactionsCountAsNoFailure() throws Exception {
    JobClient job = start(Events.sink(table).index(BY_ID).upkeepRows(1));
    for (int round = 1; round <= 8; round++) {
      commit(job, 100 * round, 99 * round + 1);
      Events.python(
          table,
          "t.delete('id = " + (100 * round - 1) + "')",
          "try: lance.dataset(t.uri).optimize.compact_files()",
          "except OSError as lost: assert 'conflict' in str(lost).lower(), lost");
      assertThat(metric(job, "maintenanceFailures") + metric(job, "by_id.consecutiveFailures"))
          .isZero();
    }
    commit(job, 810, 802);
    await("the index", () -> isCovered(table, "by_id"));

    Events.assertIds(table, range(0, 810).filter(id -> id % 100 != 99));
    Events.assertIndexEqualsScan(table, "id >= 0", "id > 690");
  }

  /** One JVM runs the whole test cluster, so only the graph shows it. */
  @Test
  void resultsReturnInThePlannersSlot() {
    StreamExecutionEnvironment environment = Cluster.environment(3, ExactlyOnceTest.BY_HAND);
    Events.sink(table).attach(Events.rows(Feed.ids(environment, 0)));

    JobGraph graph = environment.getStreamGraph().getJobGraph();

    assertThat(graph.getCoLocationGroups()).hasSize(1);
    assertThat(graph.getCoLocationGroups().iterator().next().getVertexIds())
        .map(id -> graph.findVertexByID(id).getName().replace("Lance: ", ""))
        .containsExactlyInAnyOrder("Index plan", "Upkeep return");
  }

  @Test
  void withoutCompactionTheWritersFragmentsAreIndexedAsTheyAre() throws Exception {
    JobClient job = start(Events.sink(table).index(BY_ID).upkeepRows(1).upkeepCompact(false));
    for (long rows = 10; rows <= 30; rows += 10) {
      commit(job, rows, rows);
      await("the index", () -> isCovered(table, "by_id"));
    }

    assertThat(fragments()).isEqualTo(6);
    assertThat(metric(job, "bytesRewritten")).isZero();
    assertThat(Events.python(table, "print(t.versions()[0]['version'])")).isEqualTo("1");
  }
}
