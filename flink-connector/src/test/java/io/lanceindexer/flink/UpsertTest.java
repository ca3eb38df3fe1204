package io.lanceindexer.flink;

import static io.lanceindexer.flink.Cluster.await;
import static io.lanceindexer.flink.Cluster.checkpoint;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.IndexConfig;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.LongStream;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.RowKind;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Upserts in DataStream. {@link UpsertModelTest} has the failures. */
@ExtendWith({LanceExtension.class, Cluster.class})
class UpsertTest {
  private static final String NO_RESTART = "restart-strategy.type=none";
  static final RowType PAIR = Events.rowType("id BIGINT, v BIGINT");

  @TempDir Path folder;
  private Path table;

  @BeforeEach
  void nameTable() {
    table = folder.resolve("mirror.lance");
  }

  /** The changes are such as {@code +I 1 10} and {@code -D 1}, one for each position. */
  static DataStream<RowData> script(DataStream<Long> positions, String... changes) {
    return positions
        .map(position -> parse(changes[position.intValue()]), InternalTypeInfo.of(PAIR))
        .setParallelism(1);
  }

  private static RowData parse(String change) {
    String[] words = change.split(" ");
    int kind = List.of("+I", "-U", "+U", "-D").indexOf(words[0]);
    GenericRowData row = new GenericRowData(RowKind.fromByteValue((byte) kind), 2);
    for (int i = 1; i < words.length; i++) {
      row.setField(i - 1, words[i].equals("null") ? null : Long.valueOf(words[i]));
    }
    return row;
  }

  /** The rows as {@code id=v}, in order. */
  static String pairs(Path table) {
    return Events.python(
        table,
        "print(*(f'{r[\"id\"]}={r[\"v\"]}' for r in t.to_table().sort_by('id').to_pylist()))");
  }

  private LanceSink sink() {
    return LanceSink.to(table.toString(), PAIR).primaryKey("id");
  }

  private JobClient run(LanceSink sink, String... changes) throws Exception {
    StreamExecutionEnvironment environment = Cluster.environment(1, NO_RESTART);
    sink.attach(script(environment.fromSequence(0, changes.length - 1), changes));
    return environment.executeAsync();
  }

  private void commit(JobClient job, long position, String rows) throws Exception {
    Feed.release(position);
    checkpoint(job);
    await(rows, () -> pairs(table).equals(rows));
  }

  /** Checkpoints until the table has these rows, since a barrier may overtake the changes. */
  static void commitUnaligned(JobClient job, Path table, long position, String rows)
      throws Exception {
    Feed.release(position);
    await(
        rows,
        () -> {
          checkpoint(job);
          return pairs(table).equals(rows);
        });
  }

  @Test
  void aKeyChangesInOneVersionAndCheckpointsWithinAnUpdateDeleteNothing() throws Exception {
    StreamExecutionEnvironment environment =
        Cluster.environment(2, ExactlyOnceTest.BY_HAND, NO_RESTART);
    String changes = "+I 1 10,+I 2 20,+I 3 30, -U 1,+U 4 10,-U 2, +U 2 21,+I 5 50,-U 3, -D 5";
    sink()
        .parallelism(2)
        .upkeepCompact(false)
        .attach(script(Feed.ids(environment, 0), changes.split(", ?")));
    JobClient job = environment.executeAsync();

    commit(job, 3, "1=10 2=20 3=30");
    commit(job, 6, "2=20 3=30 4=10");
    checkpoint(job);
    checkpoint(job);
    commit(job, 9, "2=21 3=30 4=10 5=50");
    commit(job, 10, "2=21 3=30 4=10");

    assertThat(Events.version(table))
        .as("one version for each checkpoint with changes")
        .isEqualTo(5);
    assertThat(Cluster.metric(job, "\\.upserts")).isEqualTo(6);
    assertThat(Cluster.metric(job, "\\.deletes")).isEqualTo(2);
    Cluster.stop(job, folder, /* drain= */ true);
    assertThat(pairs(table)).isEqualTo("2=21 4=10");
  }

  @ParameterizedTest
  @CsvSource({"-U 1, +U 1 11", "-D 1, +I 1 11"})
  void anUnalignedCheckpointKeepsARowWhoseHalvesAnotherSendersRowsPart(String before, String after)
      throws Exception {
    StreamExecutionEnvironment environment =
        Cluster.environment(
            1,
            ExactlyOnceTest.BY_HAND,
            NO_RESTART,
            "execution.checkpointing.unaligned.enabled=true");
    DataStream<Long> exchanged = Feed.ids(environment, 0).keyBy(position -> 0);
    sink().attach(script(exchanged, "+I 1 10", before, "+I 2 20", after, "-D 2"));
    JobClient job = environment.executeAsync();

    commitUnaligned(job, table, 1, "1=10");
    commitUnaligned(job, table, 3, "1=10 2=20");
    commitUnaligned(job, table, 4, "1=11 2=20");
    Feed.release(5);
    await("the delete", () -> Cluster.recordsIn(job.getJobID(), "Open updates") == 5);
    Cluster.stop(job, folder, /* drain= */ true);

    assertThat(pairs(table)).isEqualTo("1=11");
    Events.python(
        table,
        "versions = [t.checkout_version(v['version']).to_table() for v in t.versions()[1:4]]",
        "assert [sorted(v['v'].to_pylist()) for v in versions] == [[10], [10, 20], [11, 20]]");
  }

  @Test
  void batchModeKeepsTheOrderOfAKeysChangesThroughAUnionAndARebalance() throws Exception {
    Changes changes = new Changes(7, 20_000, /* twoColumns= */ true);
    StreamExecutionEnvironment environment =
        Cluster.environment(1, "execution.runtime-mode=BATCH", NO_RESTART);
    DataStream<Long> positions = environment.fromSequence(0, changes.size() - 1);
    DataStream<RowData> wide =
        positions
            .filter(position -> changes.lane(position) < 4)
            .partitionCustom((lane, subtasks) -> lane % subtasks, changes::lane)
            .map(changes::row, Changes.ROWS)
            .setParallelism(2);
    DataStream<RowData> narrow =
        positions.filter(position -> changes.lane(position) >= 4).map(changes::row, Changes.ROWS);
    changes.sink(table).parallelism(3).upkeepParallelism(1).attach(wide.union(narrow).rebalance());
    Cluster.finish(environment.executeAsync());

    changes.assertRows(table);
    Events.assertIndexEqualsScan(table, "id >= 0");
  }

  @Test
  void twoJobsThatUpsertTheSameKeysAtOnceLeaveEachKeyOnce() throws Exception {
    Changes changes = new Changes(11, 500, /* twoColumns= */ false);
    for (JobClient job : List.of(startSlowly(changes), startSlowly(changes))) {
      Cluster.finish(job);
    }

    // Whichever job changes a key last has made all changes to it.
    changes.assertRows(table);
    changes.assertEveryVersion(table);
  }

  private JobClient startSlowly(Changes changes) throws Exception {
    StreamExecutionEnvironment environment =
        Cluster.environment(1, "execution.checkpointing.interval=30ms", NO_RESTART);
    DataStream<RowData> rows =
        environment
            .fromSequence(0, changes.size() - 1)
            .map(
                position -> {
                  RowData row = changes.row(position);
                  Thread.sleep(row.getRowKind() == RowKind.UPDATE_BEFORE ? 0 : 2);
                  return row;
                },
                Changes.ROWS);
    changes.sink(table).upkeepRows(1).attach(rows);
    return environment.executeAsync();
  }

  @Test
  void anotherToolsTableGetsTheKeyAndKeepsItsOwnIndexOnIt() throws Exception {
    Pylance.run(
        "t = lance.write_dataset(pa.table({'id': [1, 2, 3], 'v': [10, 20, 30]}), sys.argv[1])\n"
            + "t.create_scalar_index('id', 'BTREE', name='theirs')",
        table);

    Cluster.finish(run(sink(), "+U 1 11", "-D 2", "-D 9", "+I 4 40"));

    assertThat(pairs(table)).isEqualTo("1=11 3=30 4=40");
    assertThat(Events.isCovered(table, "theirs")).isTrue();
    Events.python(
        table,
        "assert [i.name for i in t.describe_indices()] == ['theirs']",
        "assert t.lance_schema.field('id').is_unenforced_primary_key()");

    assertThatThrownBy(() -> run(sink().primaryKey("v"), "+I 1 1"))
        .hasMessageContainingAll("key", "id", "v", "mirror.lance");
    assertThatThrownBy(() -> run(LanceSink.to(table.toString(), PAIR), "+I 1 1"))
        .hasMessageContainingAll("key", "id", "mirror.lance");
  }

  @ParameterizedTest
  @ValueSource(strings = {"execution.runtime-mode=BATCH", "execution.checkpointing.interval=100ms"})
  void theLastUpkeepLeavesTheScoresOfANewIndex(String mode) throws Exception {
    Pylance.run(
        "texts = ['red fox' if id % 50 else 'red kite' for id in range(1000)]\n"
            + "t = lance.write_dataset(pa.table({'id': range(1000), 'text': texts}), sys.argv[1])\n"
            + "t.create_scalar_index('text', 'INVERTED')",
        table);
    RowType type = Events.rowType("id BIGINT, text STRING");
    StreamExecutionEnvironment environment = Cluster.environment(1, mode, NO_RESTART);
    DataStream<RowData> rows =
        environment
            .fromSequence(0, 29)
            .map(
                nth -> GenericRowData.of(nth * 25, StringData.fromString("grey heron kite")),
                InternalTypeInfo.<RowData>of(type));
    LanceSink.to(table.toString(), type).primaryKey("id").attach(rows);

    Cluster.finish(environment.executeAsync());

    Events.python(
        table,
        "assert sum(f.physical_rows for f in t.get_fragments()) == t.count_rows() == 1000",
        "new = lance.write_dataset(t.to_table(), t.uri + '.new')",
        "new.create_scalar_index('text', 'INVERTED')",
        "hits = [x.to_table(full_text_query='kite').sort_by('id') for x in (t, new)]",
        "assert len(hits[0]) == 35 and hits[0] == hits[1], hits");
  }

  @Test
  void timesThatAreStoredAlikeAreOneKey() throws Exception {
    RowType type = Events.rowType("moment TIMESTAMP(0), id BIGINT");
    StreamExecutionEnvironment environment = Cluster.environment(1, NO_RESTART);
    DataStream<RowData> rows =
        environment
            .fromSequence(0, 99)
            .map(
                id -> GenericRowData.of(TimestampData.fromEpochMillis(id * 100), id),
                InternalTypeInfo.<RowData>of(type));
    LanceSink.to(table.toString(), type).primaryKey("moment").parallelism(3).attach(rows);
    Cluster.finish(environment.executeAsync());

    Events.assertIds(table, LongStream.range(0, 10).map(second -> second * 10 + 9));
  }

  @Test
  void aNullKeyAndAnUpdateWithoutAKeyFailTheJobByName() throws Exception {
    assertThat(Cluster.failure(run(sink(), "+I 1 1", "-D null 2")))
        .contains("mirror.lance", "column id", "null");
    assertThat(pairs(table)).isEmpty();

    LanceSink appends = LanceSink.to(folder.resolve("log.lance").toString(), PAIR);
    assertThat(Cluster.failure(run(appends, "+U 1 1"))).contains("UPDATE_AFTER", "primaryKey");
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "di | has column di, but the rows have",
        "id id | has column id twice",
        "id vector | vector",
      })
  void aKeyThatCannotWorkIsRefusedAtSubmission(String key, String reason) {
    DataStream<RowData> rows = Events.rows(Cluster.environment(1).fromSequence(0, 1));
    assertThatThrownBy(() -> Events.sink(table).primaryKey(key.split(" ", -1)).attach(rows))
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContainingAll("key", reason);
    assertThat(table).doesNotExist();
  }

  @Test
  void aDeclaredIndexOnTheKeyIsTheOnlyOneAndUpkeepTakesTheOptionsOfMaintain() throws Exception {
    LanceSink sink =
        sink()
            .index(IndexConfig.of("mine", "id", "btree"))
            .upkeepOption("target_rows_per_fragment", 1)
            .upkeepOption("materialize_deletions_threshold", 1);
    Cluster.finish(run(sink, "+I 1 10", "+I 2 20"));
    Cluster.finish(run(sink, "+U 1 11"));

    Events.python(
        table,
        "assert [i.name for i in t.describe_indices()] == ['mine']",
        "assert [f.physical_rows for f in t.get_fragments()] == [2, 1]");
  }
}
