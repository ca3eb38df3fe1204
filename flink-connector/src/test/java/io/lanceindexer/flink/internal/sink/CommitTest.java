package io.lanceindexer.flink.internal.sink;

import static io.lanceindexer.flink.Events.assertIds;
import static io.lanceindexer.flink.internal.sink.Parts.commit;
import static io.lanceindexer.flink.internal.sink.Parts.events;
import static java.util.stream.LongStream.range;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.ConflictException;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.flink.Events;
import io.lanceindexer.testing.LanceExtension;
import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

@ExtendWith(LanceExtension.class)
class CommitTest {
  private final UUID series = UUID.randomUUID();

  @TempDir Path table;

  @Test
  void aReplayAddsNothingAfterCompactionCleanupDeletionAndAnotherJob() throws Exception {
    List<byte[]> first = events(table, 0, 10);
    List<byte[]> second = events(table, 10, 20);
    assertThat(commit(table, series, 1, first)).isTrue();
    assertThat(commit(table, series, 2, second)).isTrue();
    assertThat(commit(table, events(table, 20, 30))).isTrue();
    Events.python(table, "t.delete('id < 10')");
    Events.compactAndClean(table);

    assertThat(commit(table, series, 1, first)).isFalse();
    assertThat(commit(table, series, 2, second)).isFalse();
    assertIds(table, range(10, 30));
  }

  @Test
  void aReplayAddsNothingAfterTheTablesMetadataWasReplaced() throws Exception {
    List<byte[]> parts = events(table, 0, 10);
    commit(table, series, 1, parts);
    Events.python(table, "t.update_metadata({'owner': 'me'}, replace=True)");

    assertThat(commit(table, series, 1, parts)).isFalse();
    commit(table, series, 2, events(table, 10, 20));
    assertIds(table, range(0, 20));
    assertThat(Events.python(table, "print(t.metadata['owner'])")).isEqualTo("me");
  }

  @Test
  void aRestoreOfTheTableTakesBackTheRecordWithTheRows() throws Exception {
    List<byte[]> parts = events(table, 0, 10);
    commit(table, series, 1, parts);
    Events.python(table, "t.checkout_version(1).restore()");

    assertThat(commit(table, series, 1, parts)).isTrue();
    assertIds(table, range(0, 10));
  }

  @Test
  void writersThatRaceCreateOneTableAndCommitEachAppendOnce() throws Exception {
    List<Callable<Boolean>> jobs = new ArrayList<>();
    for (int job = 0; job < 8; job++) {
      long first = job * 5L;
      jobs.add(() -> commit(table, events(table, first, first + 5)));
    }
    assertThat(atOnce(jobs)).containsOnly(true);

    // A committer that was given up for lost may still be at work beside its successor.
    List<byte[]> parts = events(table, 40, 45);
    Callable<Boolean> twin = () -> commit(table, series, 1, parts);
    assertThat(atOnce(List.of(twin, twin, twin))).containsExactlyInAnyOrder(true, false, false);

    assertIds(table, range(0, 45));
    assertThat(Events.version(table)).isEqualTo(10);
  }

  private static List<Boolean> atOnce(List<Callable<Boolean>> calls) throws Exception {
    ExecutorService threads = Executors.newCachedThreadPool();
    try {
      List<Boolean> results = new ArrayList<>();
      for (Future<Boolean> result : threads.invokeAll(calls)) {
        results.add(result.get());
      }
      return results;
    } finally {
      threads.shutdown();
    }
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      value = {
        "t.drop_columns(['text']) | column text has changed",
        "t.alter_columns({'path': 'id', 'data_type': pa.int32()}) | column id has changed",
        "lance.write_dataset(pa.table({'n': [1]}), t, mode='overwrite') | column id has changed",
        "import os, glob; [os.remove(f) for f in glob.glob(t.uri + '/data/*')] | is gone",
      })
  void rowsThatTheTableCanNoLongerTakeAreRefused(String change, String reason) throws Exception {
    commit(table, events(table, 0, 5));
    List<byte[]> parts = events(table, 5, 10);
    Events.python(table, change);
    long version = Events.version(table);

    assertThatThrownBy(() -> commit(table, parts))
        .isInstanceOf(ConflictException.class)
        .hasMessageContaining(reason);
    assertThat(Events.version(table)).isEqualTo(version);
  }

  @Test
  void aColumnThatIsAddedMeanwhileIsNullInTheNewRows() throws Exception {
    List<byte[]> parts = events(table, 0, 5);
    Events.python(table, "t.add_columns(pa.field('note', pa.string()))");

    commit(table, parts);
    commit(table, events(table, 5, 10));
    assertThat(Events.python(table, "print(t.count_rows('note IS NULL'))")).isEqualTo("10");
  }

  @Test
  void aReplayNamesACommittedFileThatIsGone() throws Exception {
    List<byte[]> parts = events(table, 0, 5);
    commit(table, series, 1, parts);
    File file = table.resolve("data").toFile().listFiles()[0];
    Files.delete(file.toPath());

    assertThatThrownBy(() -> commit(table, series, 1, parts))
        .isInstanceOf(ConflictException.class)
        .hasMessageContaining(file.getName());
  }

  @Test
  void aTableThatACommitWouldMigrateIsRefusedByWritersAndTheCommitter() throws Exception {
    List<byte[]> parts = events(table, 0, 5);
    Events.pretendAnOldWriter(table);

    assertThatThrownBy(() -> events(table, 5, 10)).hasMessageContaining("migrates");
    assertThatThrownBy(() -> commit(table, parts)).hasMessageContaining("migrates");
    assertThat(Events.version(table)).isEqualTo(1);
  }

  @Test
  void aDamagedPartIsRefused() throws Exception {
    List<byte[]> parts = events(table, 0, 5);
    parts.get(0)[parts.get(0).length / 2] ^= 1;

    assertThatThrownBy(() -> commit(table, parts)).isInstanceOf(InvalidInputException.class);
  }
}
