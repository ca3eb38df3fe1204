package io.lanceindexer.flink;

import static io.lanceindexer.flink.Cluster.await;
import static io.lanceindexer.flink.Cluster.checkpoint;
import static java.util.stream.LongStream.range;
import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.IndexConfig;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIfEnvironmentVariable;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Each {@code savepoint-v*.zip} is what {@link #freeze} wrote on Flink 1.20, and each {@code
 * upserts-v*.zip} what {@link #freezeUpserts} did. None may change: a new form of the state gets a
 * file of its own.
 */
@ExtendWith({LanceExtension.class, Cluster.class})
class FrozenSavepointTest {
  private static final String FREEZE_TO = "LANCE_INDEXER_FREEZE_TO";

  @TempDir Path folder;

  private Path table() {
    return folder.resolve("events.lance");
  }

  private JobClient start(StreamExecutionEnvironment environment) throws Exception {
    Events.sink(table())
        .uid("events")
        .index(IndexConfig.of("by_id", "id", "btree"))
        .upkeepRows(1)
        .attach(Events.rows(Feed.ids(environment, 0)));
    return environment.executeAsync();
  }

  private void commitAndIndex(JobClient job, long rows) throws Exception {
    Feed.release(rows);
    checkpoint(job);
    await(rows + " rows", () -> Events.count(table()) >= rows);
    await("the index", () -> Events.isCovered(table(), "by_id"));
  }

  /** Gives the option that restores the savepoint. */
  private String unpack(int version) throws Exception {
    String restore = unpack("savepoint-v" + version + ".zip");
    Events.assertIds(table(), range(0, 10));
    return restore;
  }

  private String unpack(String zip) throws Exception {
    Path frozen = Path.of(getClass().getResource(zip).toURI());
    Pylance.run("import shutil; shutil.unpack_archive(*sys.argv[1:])", frozen, folder);
    return "execution.state-recovery.path=" + folder.resolve("savepoint");
  }

  @Test
  void aSavepointOfVersionTwoIsRefusedByATableThatIsBehind() throws Exception {
    String restore = unpack(2);
    Events.python(table(), "t.checkout_version(1).restore()");

    JobClient job = start(Cluster.environment(1, ExactlyOnceTest.BY_HAND, restore));
    assertThat(Cluster.failure(job)).contains("would be lost", "version 3 matches");
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 2})
  void aRestoreCommitsTheSavedRowsOnceAndIndexesThem(int version) throws Exception {
    String restore = unpack(version);

    JobClient job = start(Cluster.environment(3, ExactlyOnceTest.BY_HAND, restore));
    await("the saved rows", () -> Events.count(table()) >= 20);
    Feed.release(20);
    // With no checkpoint yet, the restart hands the saved rows to the committer again.
    Feed.fail();
    commitAndIndex(job, 30);

    Events.assertIds(table(), range(0, 30));
    Events.assertIndexEqualsScan(table(), "id >= 0", "id = 15");
  }

  private JobClient startUpserts(StreamExecutionEnvironment environment) throws Exception {
    String changes = "+I 1 10,+I 2 20,+I 3 30, +U 1 11,-D 2,+I 4 40,-U 3, +U 4 41";
    LanceSink.to(table().toString(), UpsertTest.PAIR)
        .primaryKey("id")
        .uid("events")
        .parallelism(environment.getParallelism())
        .attach(UpsertTest.script(Feed.ids(environment, 0), changes.split(", ?")));
    return environment.executeAsync();
  }

  @ParameterizedTest
  @ValueSource(strings = {"hashmap", "rocksdb"})
  void aRestoreAppliesTheSavedChangesOnceAndThenTheHalfOfAnUpdate(String backend) throws Exception {
    String restore = unpack("upserts-v1.zip");
    assertThat(UpsertTest.pairs(table())).isEqualTo("1=10 2=20 3=30");

    JobClient job =
        startUpserts(
            Cluster.environment(
                3,
                ExactlyOnceTest.BY_HAND,
                restore,
                "state.backend.type=" + backend,
                "execution.checkpointing.dir=" + folder.resolve("checkpoints").toUri()));
    await("the saved changes", () -> UpsertTest.pairs(table()).equals("1=11 3=30 4=40"));
    Feed.release(8);
    Feed.fail();
    Cluster.stop(job, folder, /* drain= */ true);

    assertThat(UpsertTest.pairs(table())).isEqualTo("1=11 4=41");
  }

  /** Savepoints of jobs that set no UID hold this one. */
  @Test
  void theDefaultUidStays() {
    var rows = Events.rows(Cluster.environment(1).fromSequence(0, 1));
    assertThat(Events.sink(table()).attach(rows).getTransformation().getUid())
        .isEqualTo("lance-indexer:" + table());
  }

  /** SQL gives its operators no UIDs, and Flink derives their IDs from the edges that it chains. */
  @ParameterizedTest
  @CsvSource({
    "BIGINT, 2, bc764cd8ddf7a0cff126f51c16239658",
    "BIGINT, 3, bc764cd8ddf7a0cff126f51c16239658",
    "BIGINT NOT NULL, 2, cbc357ccb763df2852fee8c4fc7d55f2",
    "BIGINT NOT NULL, 3, cbc357ccb763df2852fee8c4fc7d55f2"
  })
  void aSourceInSqlKeepsTheIdUnderWhichItsStateWasSaved(String type, int writers, String id) {
    StreamExecutionEnvironment environment = Cluster.environment(2, ExactlyOnceTest.BY_HAND);
    StreamTableEnvironment sql = StreamTableEnvironment.create(environment);
    sql.executeSql("CREATE TABLE ids (id BIGINT) WITH ('connector' = 'datagen')");
    sql.executeSql(
        String.format(
            "CREATE TABLE events (id %s) WITH ('connector' = 'lance-indexer', 'path' = '%s',"
                + " 'sink.parallelism' = '%d')",
            type, table(), writers));
    sql.createStatementSet()
        .addInsertSql("INSERT INTO events SELECT * FROM ids")
        .attachAsDataStream();

    JobGraph graph = environment.getStreamGraph().getJobGraph();
    assertThat(graph.getVerticesSortedTopologicallyFromSources().get(0).getID()).hasToString(id);
  }

  /** Zips a table of ten indexed rows, and a savepoint with ten more that are not committed. */
  @Test
  @EnabledIfEnvironmentVariable(named = FREEZE_TO, matches = ".+\\.zip")
  void freeze() throws Exception {
    JobClient job = start(Cluster.environment(2, ExactlyOnceTest.BY_HAND));
    commitAndIndex(job, 10);
    Feed.release(20);
    zip(job);
  }

  /** Zips a table of three rows, and a savepoint with changes to them and half an update. */
  @Test
  @EnabledIfEnvironmentVariable(named = FREEZE_TO, matches = ".+\\.zip")
  void freezeUpserts() throws Exception {
    JobClient job = startUpserts(Cluster.environment(2, ExactlyOnceTest.BY_HAND));
    Feed.release(3);
    checkpoint(job);
    await("the rows", () -> Events.count(table()) == 3);
    Feed.release(7);
    zip(job);
  }

  private void zip(JobClient job) throws Exception {
    String savepoint = job.triggerSavepoint(folder.toString(), SavepointFormatType.CANONICAL).get();
    job.cancel().get();
    await("the end", () -> job.getJobStatus().get().isTerminalState());

    Files.move(Path.of(URI.create(savepoint)), folder.resolve("savepoint"));
    Pylance.run(
        "import shutil; shutil.make_archive(sys.argv[1][:-4], 'zip', sys.argv[2])",
        System.getenv(FREEZE_TO),
        folder);
  }
}
