package io.lanceindexer.flink;

import static io.lanceindexer.flink.Cluster.await;
import static io.lanceindexer.flink.Cluster.checkpoint;
import static io.lanceindexer.flink.Events.assertIds;
import static java.util.stream.LongStream.concat;
import static java.util.stream.LongStream.range;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.IndexConfig;
import io.lanceindexer.testing.LanceExtension;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Stream;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.api.connector.source.lib.NumberSequenceSource;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith({LanceExtension.class, Cluster.class})
class ExactlyOnceTest {
  static final String BY_HAND = "execution.checkpointing.interval=365d";
  private static final Set<Long> FAILED_AT = ConcurrentHashMap.newKeySet();

  @TempDir Path folder;
  private Path table;

  @BeforeEach
  void nameTable() {
    table = folder.resolve("events.lance");
    FAILED_AT.clear();
  }

  private JobClient start(int parallelism, String... options) throws Exception {
    String[] all = Stream.concat(Stream.of(BY_HAND), Stream.of(options)).toArray(String[]::new);
    StreamExecutionEnvironment environment = Cluster.environment(parallelism, all);
    Events.sink(table).attach(Events.rows(Feed.ids(environment, 0)));
    return environment.executeAsync();
  }

  private JobClient restore(String savepoint, int parallelism) throws Exception {
    return start(parallelism, "execution.state-recovery.path=" + savepoint);
  }

  private void commit(JobClient job, long position, long rows) throws Exception {
    Feed.release(position);
    checkpoint(job);
    await(rows + " rows", () -> Events.count(table) >= rows);
  }

  @Test
  void failuresBeforeDuringAndAfterACommitLeaveEachRowOnce() throws Exception {
    JobClient job = start(2);
    commit(job, 10, 10);
    checkpoint(job);
    commit(job, 20, 20);
    assertThat(Events.version(table)).as("one version for each checkpoint with rows").isEqualTo(3);

    Feed.release(30);
    Feed.fail();
    commit(job, 30, 30);

    // A file in place of this folder fails each commit, also the one of the restart.
    Path transactions = table.resolve("_transactions");
    Files.move(transactions, folder.resolve("aside"));
    Files.createFile(transactions);
    int starts = Feed.starts();
    Feed.release(40);
    checkpoint(job);
    Feed.awaitRestart(starts + 1);
    assertThat(Events.count(table)).isEqualTo(30);
    Files.delete(transactions);
    await("the commit of a restart", () -> Events.count(table) >= 40);

    commit(job, 50, 50);
    Events.compactAndClean(table);
    Feed.fail();
    commit(job, 60, 60);
    assertIds(table, range(0, 60));
  }

  @Test
  void stopsRescalesAndRewindsLoseNoRowAndRepeatNoCommit() throws Exception {
    JobClient job = start(2);
    commit(job, 10, 10);
    Feed.release(20);
    String older = job.triggerSavepoint(folder.toString(), SavepointFormatType.CANONICAL).get();
    assertThat(Events.count(table))
        .as("a savepoint that stops nothing commits nothing")
        .isEqualTo(10);
    Feed.release(30);
    String stopped = Cluster.stop(job, folder, false);
    assertIds(table, range(0, 30));

    job = restore(stopped, 3);
    commit(job, 40, 40);
    Feed.release(50);
    Cluster.stop(job, folder, true);
    assertIds(table, range(0, 50));

    // The rewound job uses checkpoint numbers again, for other rows.
    Events.compactAndClean(table);
    StreamExecutionEnvironment rewound =
        Cluster.environment(1, BY_HAND, "execution.state-recovery.path=" + older);
    Events.sink(table).allowRestoreMismatch(true).attach(Events.rows(Feed.ids(rewound, 1000)));
    job = rewound.executeAsync();
    commit(job, 25, 55);
    commit(job, 30, 60);
    assertIds(table, concat(range(0, 50), range(1020, 1030)));
  }

  @Test
  void aSavepointOfACancelledJobCommitsItsRowsWhenItIsRestored() throws Exception {
    JobClient job = start(3);
    commit(job, 5, 5);
    Feed.release(10);
    String savepoint = job.triggerSavepoint(folder.toString(), SavepointFormatType.NATIVE).get();
    job.cancel().get();
    await("the end", () -> job.getJobStatus().get().isTerminalState());

    commit(restore(savepoint, 2), 15, 15);
    assertIds(table, range(0, 15));
  }

  @Test
  void twoBoundedJobsWithUnalignedCheckpointsAndFailuresShareANewTableAndItsIndex()
      throws Exception {
    JobClient first = startBounded(0);
    JobClient second = startBounded(600);
    Cluster.finish(first);
    Cluster.finish(second);

    assertThat(FAILED_AT).hasSize(4);
    assertIds(table, range(0, 1200));
    assertThat(Events.isCovered(table, "by_id")).isTrue();
    Events.assertIndexEqualsScan(table, "id >= 0", "id = 700");
  }

  private JobClient startBounded(long first) throws Exception {
    StreamExecutionEnvironment environment =
        Cluster.environment(
            2,
            "execution.checkpointing.interval=30ms",
            "execution.checkpointing.unaligned.enabled=true");
    DataStream<Long> ids =
        environment
            .fromSequence(first, first + 599)
            .rebalance()
            .map(
                id -> {
                  Thread.sleep(3);
                  if (id % 300 == 250 && FAILED_AT.add(id)) {
                    throw new IllegalStateException("a failure that the test asked for");
                  }
                  return id;
                });
    Events.sink(table)
        .index(IndexConfig.of("by_id", "id", "btree"))
        .upkeepRows(1)
        .attach(Events.rows(ids));
    return environment.executeAsync();
  }

  @Test
  void aJobWithoutCheckpointsThatRunsAgainAfterItsCommitAddsNothing() throws Exception {
    for (int submission = 0; submission < 2; submission++) {
      StreamExecutionEnvironment environment = Cluster.environment(2);
      DataStream<Long> ids = environment.fromSequence(submission * 50L, submission * 50L + 49);
      Events.sink(table).attach(Events.rows(ids));
      ids.global().map(new FailAfterCommit(table.toString())).setParallelism(1);
      Cluster.finish(environment.executeAsync());
    }

    assertThat(FAILED_AT).hasSize(1);
    assertIds(table, range(0, 100));
  }

  @Test
  void anUnboundedJobIsRefusedUnlessItHasCheckpointsByTheTimeItIsSubmitted() {
    StreamExecutionEnvironment environment = Cluster.environment(1);
    DataStream<Long> ids =
        environment.fromSource(new Unbounded(), WatermarkStrategy.noWatermarks(), "clicks");
    Events.sink(table).attach(Events.rows(ids.union(environment.fromSequence(0, 1))));
    assertThatThrownBy(environment::executeAsync)
        .hasMessageContainingAll("clicks", "execution.checkpointing.interval");

    StreamExecutionEnvironment later = Cluster.environment(1);
    ids = later.fromSource(new Unbounded(), WatermarkStrategy.noWatermarks(), "clicks");
    Events.sink(table).attach(Events.rows(ids));
    assertThat(later.enableCheckpointing(1000).getExecutionPlan()).contains("Committer");
  }

  @Test
  void aBoundedJobWithoutAFinalCheckpointIsRefused() {
    String option = "execution.checkpointing.checkpoints-after-tasks-finish";
    StreamExecutionEnvironment environment = Cluster.environment(1, BY_HAND, option + "=false");
    Events.sink(table).attach(Events.rows(environment.fromSequence(0, 1)));
    assertThatThrownBy(environment::executeAsync).hasMessageContaining(option);
  }

  private static final class Unbounded extends NumberSequenceSource {
    private static final long serialVersionUID = 1L;

    Unbounded() {
      super(0, Long.MAX_VALUE / 2);
    }

    @Override
    public Boundedness getBoundedness() {
      return Boundedness.CONTINUOUS_UNBOUNDED;
    }
  }

  private static final class FailAfterCommit extends RichMapFunction<Long, Long> {
    private static final long serialVersionUID = 1L;
    private final String table;

    FailAfterCommit(String table) {
      this.table = table;
    }

    @Override
    public Long map(Long id) {
      return id;
    }

    @Override
    public void close() throws Exception {
      if (FAILED_AT.add(0L)) {
        Path versions = Path.of(table, "_versions");
        await("a table", () -> Files.exists(versions) && versions.toFile().list().length > 1);
        await("the commit", () -> Events.count(Path.of(table)) == 50);
        throw new IllegalStateException("a failure that the test asked for");
      }
    }
  }
}
