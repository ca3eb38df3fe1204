package io.lanceindexer.flink;

import static io.lanceindexer.flink.Cluster.await;
import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.IndexConfig;
import io.lanceindexer.testing.LanceExtension;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.RowData;
import org.apache.flink.util.function.RunnableWithException;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/**
 * Plays a seeded changelog through every kind of trouble, in a seeded order, and compares the table
 * with a map. The seeds take turns at the kinds of row id and of key.
 */
@ExtendWith({LanceExtension.class, Cluster.class})
class UpsertModelTest {
  /** The positions that have passed the exchange before the sink. */
  private static final Set<Long> SEEN = ConcurrentHashMap.newKeySet();

  @TempDir Path folder;
  private Path table;
  private Random random;
  private Changes changes;
  private boolean stableRowIds;
  private boolean unaligned = true;
  private JobClient job;
  private int parallelism;
  private int position;

  static IntStream seeds() {
    return IntStream.range(0, Integer.getInteger("lanceindexer.seeds", 2));
  }

  @ParameterizedTest
  @MethodSource("seeds")
  void theTableEndsAsTheModelAndNoVersionDoublesOrMissesAKey(int seed) throws Exception {
    table = folder.resolve("mirror.lance");
    random = new Random(seed);
    stableRowIds = seed % 2 == 1;
    boolean twoColumns = (seed + seed / 2) % 2 == 1;
    changes = new Changes(seed, 30_000, twoColumns);
    SEEN.clear();
    start(/* compacts= */ true);
    commit();
    await("the index on the key", () -> hasIndexOn("id"));

    List<RunnableWithException> troubles =
        new ArrayList<>(
            List.of(
                this::failBeforeTheCheckpoint,
                this::failInTheCommit,
                this::failAfterTheCommit,
                this::rescaleFromAnUnalignedCheckpoint,
                this::compactBetweenTheLookUpAndTheCommit));
    Collections.shuffle(troubles, random);
    for (RunnableWithException trouble : troubles) {
      trouble.run();
      commit();
    }
    Changes played = new Changes(seed, position + 1, twoColumns);
    Feed.release(played.size());
    Cluster.stop(job, folder, /* drain= */ true);

    played.assertRows(table);
    played.assertEveryVersion(table);
    Events.assertIndexEqualsScan(table, "id >= 0", "id = 3");
    Events.python(
        table,
        "assert t.has_stable_row_ids == " + (stableRowIds ? "True" : "False"),
        "hits = t.to_table(columns=['change', '_score'], full_text_query='word2',"
            + " fast_search=True)",
        "right = [change for change in t.to_table()['change'].to_pylist() if change % 5 == 2]",
        "assert sorted(hits['change'].to_pylist()) == sorted(right)");
  }

  private boolean hasIndexOn(String column) {
    return Events.python(table, "print([i.field_names for i in t.describe_indices()])")
        .contains("['" + column + "']");
  }

  /** Starts the job with another parallelism than the last. */
  private void start(boolean compacts, String... restore) throws Exception {
    parallelism = 1 + (parallelism + random.nextInt(2)) % 3;
    List<String> options = new ArrayList<>(List.of(restore));
    options.add(ExactlyOnceTest.BY_HAND);
    options.add("execution.checkpointing.unaligned.enabled=" + unaligned);
    options.add("execution.checkpointing.dir=" + folder.resolve("checkpoints").toUri());
    options.add("execution.checkpointing.externalized-checkpoint-retention=RETAIN_ON_CANCELLATION");
    options.add("pipeline.object-reuse=" + random.nextBoolean());
    StreamExecutionEnvironment environment =
        Cluster.environment(parallelism, options.toArray(String[]::new));
    changes
        .sink(table)
        .stableRowIds(stableRowIds)
        .index(IndexConfig.of("words", "text", "fts"))
        .upkeepRows(1)
        .upkeepParallelism(1)
        .upkeepCompact(compacts)
        .attach(slowly(Feed.ids(environment, 0), changes));
    job = environment.executeAsync();
  }

  /** The pauses leave changes in flight for barriers to overtake. */
  private static DataStream<RowData> slowly(DataStream<Long> positions, Changes changes) {
    return positions
        .keyBy(changes::lane, Types.INT)
        .map(
            position -> {
              SEEN.add(position);
              Thread.sleep(position % 8 == 0 ? 1 : 0);
              return changes.row(position);
            },
            Changes.ROWS)
        .uid("changes");
  }

  /** Sends some more changes, and often stops between the halves of an update. */
  private void advance() throws Exception {
    int next = position + 60 + random.nextInt(120);
    advanceTo(random.nextBoolean() ? changes.nextHalf(next) : next);
  }

  private void advanceTo(int next) throws Exception {
    long first = position;
    position = next;
    Feed.release(position);
    await("change " + first, () -> SEEN.contains(first));
  }

  /** Goes on until the table has a new row, since a barrier may overtake all of one step. */
  private void commit() throws Exception {
    int first = position;
    String newest = "print(max(t.to_table()['change'].to_pylist(), default=-1))";
    await(
        "a commit",
        () -> {
          advance();
          Cluster.checkpoint(job);
          for (int look = 0; look < 8; look++) {
            Thread.sleep(40);
            if (Integer.parseInt(Events.python(table, newest)) >= first) {
              return true;
            }
          }
          return false;
        });
  }

  /** The writers look their keys up at a savepoint, and only the next checkpoint commits. */
  private void lookUp() throws Exception {
    advanceTo(changes.nextWhole(position + 100));
    job.triggerSavepoint(folder.toString(), SavepointFormatType.CANONICAL).get();
  }

  private void failBeforeTheCheckpoint() throws Exception {
    advance();
    Feed.fail();
  }

  private void failAfterTheCommit() throws Exception {
    commit();
    Feed.fail();
  }

  /**
   * A file in place of the folder of transactions fails each attempt at a commit, after it has
   * written its deletions. The job fails while the committer still tries.
   */
  private void failInTheCommit() throws Exception {
    lookUp();
    Path transactions = table.resolve("_transactions");
    while (!Files.isRegularFile(transactions)) {
      Files.move(transactions, folder.resolve("aside-" + UUID.randomUUID()));
      try {
        Files.createFile(transactions);
      } catch (FileAlreadyExistsException e) {
        // Upkeep has made the folder again.
      }
    }
    Cluster.checkpoint(job);
    Executor later = CompletableFuture.delayedExecutor(300, TimeUnit.MILLISECONDS);
    Future<Boolean> mended = CompletableFuture.supplyAsync(transactions.toFile()::delete, later);
    Thread.sleep(100);
    Feed.fail();
    assertThat(mended.get()).isTrue();
  }

  /** Checkpoints are aligned from here on, so that deletes meet the later troubles at once. */
  private void rescaleFromAnUnalignedCheckpoint() throws Exception {
    advance();
    String checkpoint = Cluster.checkpoint(job);
    job.cancel().get();
    await("the end", () -> job.getJobStatus().get().isTerminalState());
    unaligned = false;
    start(/* compacts= */ true, "execution.state-recovery.path=" + checkpoint);
  }

  /** The sink's own compaction is off meanwhile, so that there is work for the foreign one. */
  private void compactBetweenTheLookUpAndTheCommit() throws Exception {
    advance();
    start(
        /* compacts= */ false,
        "execution.state-recovery.path=" + Cluster.stop(job, folder, /* drain= */ false));
    commit();
    lookUp();
    String moved =
        Events.python(
            table,
            "for attempts_left in reversed(range(20)):",
            "    try:",
            "        print(lance.dataset(t.uri).optimize.compact_files().fragments_removed)",
            "        break",
            "    except (OSError, RuntimeError) as error:",
            "        assert attempts_left and 'conflict' in str(error).lower(), error");
    assertThat(Integer.parseInt(moved)).isPositive();
  }
}
