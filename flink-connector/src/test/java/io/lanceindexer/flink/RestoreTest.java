package io.lanceindexer.flink;

import static io.lanceindexer.flink.Cluster.await;
import static io.lanceindexer.flink.Cluster.checkpoint;
import static io.lanceindexer.flink.Events.assertIds;
import static java.util.stream.LongStream.concat;
import static java.util.stream.LongStream.range;
import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.testing.LanceExtension;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Restores onto a table that no longer matches the job's state. */
@ExtendWith({LanceExtension.class, Cluster.class})
class RestoreTest {
  private static final Pattern MATCHING = Pattern.compile("version (\\d+) matches");

  @TempDir Path folder;
  private Path table;

  @BeforeEach
  void nameTable() {
    table = folder.resolve("events.lance");
  }

  private static StreamExecutionEnvironment environment(String savepoint, String... options) {
    List<String> all = new ArrayList<>(List.of(options));
    all.add(ExactlyOnceTest.BY_HAND);
    if (savepoint != null) {
      all.add("execution.state-recovery.path=" + savepoint);
    }
    return Cluster.environment(savepoint == null ? 2 : 3, all.toArray(String[]::new));
  }

  private JobClient start(String savepoint, String... options) throws Exception {
    StreamExecutionEnvironment environment = environment(savepoint, options);
    Events.sink(table).attach(Events.rows(Feed.ids(environment, 0)));
    return environment.executeAsync();
  }

  private void commit(JobClient job, long position, long rows) throws Exception {
    Feed.release(position);
    checkpoint(job);
    await(rows + " rows", () -> Events.count(table) >= rows);
  }

  private String savepoint(JobClient job) throws Exception {
    Cluster.awaitRunning(job);
    return job.triggerSavepoint(folder.toString(), SavepointFormatType.CANONICAL).get();
  }

  private void restoreTable(long version) {
    Events.python(table, "t.checkout_version(" + version + ").restore()");
  }

  /** The job must fail although it may restart, and leave the table as it is. */
  private long assertRefused(String savepoint, String reason) throws Exception {
    long version = Events.version(table);
    String failure = Cluster.failure(start(savepoint));
    assertThat(failure).contains(reason, "sink.restore.allow-mismatch");
    assertThat(Events.version(table)).isEqualTo(version);
    Matcher matching = MATCHING.matcher(failure);
    return matching.find() ? Long.parseLong(matching.group(1)) : -1;
  }

  private void appendAsAnotherJob(long first, long end) throws Exception {
    StreamExecutionEnvironment environment =
        Cluster.environment(1, "execution.checkpointing.interval=100ms");
    Events.sink(table).attach(Events.rows(environment.fromSequence(first, end - 1)));
    Cluster.finish(environment.executeAsync());
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 5})
  void aTableThatIsAheadIsRefusedAndTheVersionThatIsNamedMatches(int pendingRows) throws Exception {
    JobClient job = start(null);
    commit(job, 10, 10);
    Feed.release(10 + pendingRows);
    String savepoint = savepoint(job);
    commit(job, 20, 20);
    commit(job, 30, 30);
    Cluster.stop(job, folder, /* drain= */ false);

    restoreTable(assertRefused(savepoint, "would be appended again"));

    assertIds(table, range(0, 10 + pendingRows));
    commit(start(savepoint), 40, 40);
    assertIds(table, range(0, 40));
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 5})
  void aTableThatIsBehindIsRefusedAndTheVersionThatIsNamedMatches(int pendingRows)
      throws Exception {
    JobClient job = start(null);
    commit(job, 10, 10);
    long early = Events.version(table);
    commit(job, 20, 20);
    Feed.release(20 + pendingRows);
    String savepoint = Cluster.stop(job, folder, /* drain= */ false);
    restoreTable(1);
    long matching = assertRefused(savepoint, "none of the job's earlier commits");
    restoreTable(early);

    assertThat(assertRefused(savepoint, "would be lost")).isEqualTo(matching);

    restoreTable(matching);
    commit(start(savepoint), 30, 30);
    assertIds(table, range(0, 30));
  }

  @Test
  void aFailoverAfterASavepointGoesOnAndLeavesTheSavepointBehind() throws Exception {
    JobClient job = start(null);
    Feed.release(10);
    String beforeAnyCheckpoint = savepoint(job);
    Feed.fail();
    commit(job, 15, 15);
    Feed.release(20);
    String afterOne = savepoint(job);
    Feed.fail();
    commit(job, 25, 25);
    checkpoint(job);
    Feed.fail();
    Cluster.stop(job, folder, /* drain= */ false);
    assertIds(table, range(0, 25));

    assertThat(assertRefused(beforeAnyCheckpoint, "would be appended again")).isEqualTo(1);
    restoreTable(assertRefused(afterOne, "would be appended again"));

    commit(start(afterOne), 30, 30);
    assertIds(table, range(0, 30));
  }

  @Test
  void otherJobsCompactionAndCleanupLeaveASavepointMatching() throws Exception {
    JobClient job = start(null);
    commit(job, 10, 10);
    String savepoint = Cluster.stop(job, folder, /* drain= */ false);
    appendAsAnotherJob(100, 110);
    Events.compactAndClean(table);

    job = start(savepoint);
    commit(job, 20, 30);
    Cluster.stop(job, folder, /* drain= */ false);
    assertIds(table, concat(range(0, 20), range(100, 110)));

    Events.compactAndClean(table);
    assertRefused(savepoint, "no remaining version matches");
  }

  @Test
  void aFailoverGoesOnAfterTheTablesMetadataWasReplaced() throws Exception {
    JobClient job = start(null);
    commit(job, 10, 10);
    checkpoint(job);
    Events.python(table, "t.update_metadata({}, replace=True)");
    Feed.fail();
    commit(job, 20, 20);
    assertIds(table, range(0, 20));
  }

  private JobClient startSql(String savepoint, boolean allowMismatch) {
    StreamExecutionEnvironment environment = environment(savepoint);
    StreamTableEnvironment sql = StreamTableEnvironment.create(environment);
    sql.createTemporaryView("ids", Feed.ids(environment, 0));
    sql.executeSql(
        String.format(
            "CREATE TABLE events (id BIGINT) WITH ('connector' = 'lance-indexer', 'path' = '%s',"
                + " 'sink.restore.allow-mismatch' = '%s')",
            table, allowMismatch));
    return sql.executeSql("INSERT INTO events SELECT * FROM ids").getJobClient().orElseThrow();
  }

  @Test
  void aJobThatIsAllowedToGoOnFailsOverAndIsLaterRestoredWithoutTheOption() throws Exception {
    JobClient job = startSql(null, false);
    commit(job, 10, 10);
    String older = savepoint(job);
    commit(job, 20, 20);
    Cluster.stop(job, folder, /* drain= */ false);
    assertThat(Cluster.failure(startSql(older, false))).contains("version 2 matches");

    job = startSql(older, true);
    Feed.release(10);
    Feed.fail();
    checkpoint(job);
    Feed.fail();
    commit(job, 15, 25);
    Feed.fail();
    String newer = Cluster.stop(job, folder, /* drain= */ false);

    commit(startSql(newer, false), 30, 40);
    assertIds(table, concat(range(0, 30), range(10, 20)).sorted());
  }

  @Test
  void ofTwoRunsFromOneSavepointOnlyOneCommits() throws Exception {
    JobClient job = start(null);
    commit(job, 10, 10);
    String savepoint = savepoint(job);
    JobClient twin = start(savepoint, "restart-strategy.type=none");
    checkpoint(twin);

    Feed.release(20);
    await("the first run's rows", () -> Cluster.rowsWritten(job) == 20);
    commit(job, 20, 20);
    await("the second run's rows", () -> Cluster.rowsWritten(twin) == 10);
    checkpoint(twin);

    assertThat(Cluster.failure(twin)).contains("in another run");
    assertIds(table, range(0, 20));
  }

  @Test
  void eachVersionNamesItsCheckpoint() throws Exception {
    JobClient job = start(null);
    commit(job, 10, 10);
    Feed.release(20);
    String savepoint = Cluster.stop(job, folder, /* drain= */ false);

    long id = Cluster.checkpointId(savepoint);
    String recorded = "t.read_transaction(3).transaction_properties['lance_indexer.checkpoint']";
    assertThat(Events.python(table, "print(" + recorded + ")")).isEqualTo(Long.toString(id));
  }

  @Test
  void aCommittedFileThatVanishesFailsTheNextCheckpointAndEachRecovery() throws Exception {
    JobClient job = start(null, "restart-strategy.type=none");
    commit(job, 10, 10);
    String savepoint = savepoint(job);
    checkpoint(job);
    checkpoint(job);
    Path file = table.resolve("data").toFile().listFiles()[0].toPath();
    Path aside = Files.move(file, folder.resolve("aside"));
    Cluster.triggerCheckpoint(job);

    String name = file.getFileName().toString();
    assertThat(Cluster.failure(job)).contains(name);
    assertThat(Cluster.failure(start(savepoint, "restart-strategy.type=none"))).contains(name);

    Files.move(aside, file);
    commit(start(savepoint), 20, 20);
    assertIds(table, range(0, 20));
  }
}
