package io.lanceindexer;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledOnOs;
import org.junit.jupiter.api.condition.OS;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

/** A process that keeps one builder open, and searches it while the table changes. */
@ExtendWith(LanceExtension.class)
class SearchServiceTest {
  private static final IndexConfig WORDS = IndexConfig.of("words", "text", "fts");
  private static final Search FILTERED = Search.text("words", "word3").filter("id >= 100");

  @TempDir Path folder;

  @Test
  @EnabledOnOs(OS.LINUX)
  void noFileStaysOpenHoweverManySegmentsHaveBeenSearched() throws IOException {
    String uri = Tables.events(folder);
    try (DistributedIndexBuilder table = DistributedIndexBuilder.open(uri)) {
      table.execute(WORDS);
      table.execute(Tables.BY_ID);
      for (int round = 0; round < 10; round++) {
        Tables.append(uri, 10);
        table.execute(Upkeep.optimize("words"));
        table.execute(Upkeep.optimize("by_id"));
        assertThat(table.searchAsJson(FILTERED)).hasSize(10);
      }
      assertThat(openFiles()).noneMatch(file -> file.contains("events.lance/_indices"));
    }
  }

  @Test
  void searchesPlanAgainWhenACleanupRemovesTheirVersion() throws Exception {
    String uri = Tables.events(folder);
    try (DistributedIndexBuilder table = DistributedIndexBuilder.open(uri)) {
      table.execute(WORDS);
      whileSearching(
          6,
          () -> assertThat(table.searchAsJson(FILTERED)).hasSize(10),
          () -> {
            for (int round = 0; round < 8; round++) {
              Tables.append(uri, 10);
              table.execute(Upkeep.optimize("words"));
              Tables.compact(uri);
              Pylance.run(
                  "import datetime\n"
                      + "lance.dataset(sys.argv[1]).cleanup_old_versions(datetime.timedelta(0))",
                  uri);
            }
            return null;
          });
    }
  }

  @Test
  @EnabledOnOs(OS.LINUX)
  void manyScansAtOnceTakeFewThreadsEach() throws Exception {
    int callers = 32;
    String uri = folder.resolve("points.lance").toString();
    String append =
        "import numpy as np\n"
            + "points = np.random.default_rng(0).random(int(sys.argv[2]) * 32, 'f4')\n"
            + "rows = pa.table({'v': pa.FixedSizeListArray.from_arrays(points, 32)})\n"
            + "lance.write_dataset(rows, sys.argv[1], mode='append', max_rows_per_file=1000)";
    Pylance.run(append, uri, 1000);
    try (DistributedIndexBuilder table = DistributedIndexBuilder.open(uri)) {
      table.execute(IndexConfig.of("near", "v", "ivf_flat"));
      Pylance.run(append, uri, 100_000);
      Search search = Search.vector("near", new float[32]);
      List<String> alone = table.searchAsJson(search);
      int before = threads();
      AtomicInteger done = new AtomicInteger();

      int most =
          whileSearching(
              callers,
              () -> {
                assertThat(table.searchAsJson(search)).isEqualTo(alone);
                done.incrementAndGet();
              },
              () -> {
                int seen = 0;
                for (int look = 0; look < 3000 && done.get() < 2 * callers; look++) {
                  seen = Math.max(seen, threads());
                  Thread.sleep(10);
                }
                return seen;
              });

      // A caller has its own thread, its call's, and one for each of its two tasks.
      int cores = Runtime.getRuntime().availableProcessors();
      assertThat(most - before).isLessThan(4 * callers + 16 * cores);
    }
  }

  /** Repeats a search on some threads until `work` ends, and fails if any search did. */
  private static <T> T whileSearching(int threads, Runnable search, Callable<T> work)
      throws Exception {
    AtomicBoolean ended = new AtomicBoolean();
    ExecutorService pool = Executors.newFixedThreadPool(threads);
    List<Future<?>> searches = new ArrayList<>();
    for (int thread = 0; thread < threads; thread++) {
      searches.add(
          pool.submit(
              () -> {
                do {
                  search.run();
                } while (!ended.get());
              }));
    }
    try {
      return work.call();
    } finally {
      ended.set(true);
      pool.shutdown();
      for (Future<?> searching : searches) {
        searching.get();
      }
    }
  }

  private static int threads() {
    return new File("/proc/self/task").list().length;
  }

  private static List<String> openFiles() throws IOException {
    List<String> files = new ArrayList<>();
    for (File descriptor : new File("/proc/self/fd").listFiles()) {
      try {
        files.add(Files.readSymbolicLink(descriptor.toPath()).toString());
      } catch (NoSuchFileException closedMeanwhile) {
        continue;
      }
    }
    return files;
  }
}
