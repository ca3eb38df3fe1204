package io.lanceindexer;

import io.lanceindexer.internal.jni.NativeHandle;
import io.lanceindexer.testing.Pylance;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/**
 * Runs 1,000 builds, four at a time, and fails if the process grew after the first 200. It reads
 * {@code /proc}, and it ends without {@code System.exit}, so that a stuck thread shows.
 */
public final class Soak {
  private static final int ROUNDS = 10;
  private static final int WARM_UP_ROUNDS = 2;
  private static final int BUILDS_PER_LANE = 25;
  private static final long MEMORY_SLACK_MIB = 48;

  /** Idle threads of Tokio's blocking pools end after ten seconds. */
  private static final long SETTLE_MILLIS = 11_000;

  private static final List<IndexConfig> LANES =
      List.of(
          Tables.BY_ID,
          IndexConfig.of("by_label", "label", "bitmap"),
          IndexConfig.of("words", "text", "fts"),
          IndexConfig.of("near", "vector", "ivf_flat").option("num_partitions", 2));

  private Soak() {}

  public static void main(String[] arguments) throws Exception {
    Path folder = Files.createTempDirectory("lance-indexer-soak");
    ExecutorService pool = Executors.newFixedThreadPool(LANES.size());
    try {
      soak(folder, pool);
    } finally {
      pool.shutdown();
      Pylance.run("import shutil; shutil.rmtree(sys.argv[1])", folder);
    }
  }

  private static void soak(Path folder, ExecutorService pool) throws Exception {
    List<Callable<Void>> lanes = new ArrayList<>();
    for (IndexConfig config : LANES) {
      String uri = Tables.events(folder.resolve(config.name()));
      Pylance.run(
          "import numpy\n"
              + "values = numpy.random.default_rng(1).random(8 * int(sys.argv[2]), 'float32')\n"
              + "vectors = pa.FixedSizeListArray.from_arrays(pa.array(values), 8)\n"
              + "lance.dataset(sys.argv[1]).add_columns(pa.table({'vector': vectors}))",
          uri,
          Tables.ROWS);
      lanes.add(() -> buildRepeatedly(uri, config));
    }
    Usage warm = null;
    Usage now = null;
    for (int round = 1; round <= ROUNDS; round++) {
      for (Future<Void> lane : pool.invokeAll(lanes)) {
        lane.get();
      }
      boolean compared = round == WARM_UP_ROUNDS || round == ROUNDS;
      Thread.sleep(compared ? SETTLE_MILLIS : 0);
      now = new Usage();
      warm = round == WARM_UP_ROUNDS ? now : warm;
      System.out.printf(
          "%4d builds: %d MiB resident, %d threads, %d open files%s%n",
          round * BUILDS_PER_LANE * LANES.size(),
          now.residentMib,
          now.threads,
          now.files,
          compared ? " (at rest)" : "");
    }
    if (now.residentMib > warm.residentMib + MEMORY_SLACK_MIB
        || now.threads > warm.threads
        || now.files > warm.files
        || NativeHandle.liveCount() > 0) {
      throw new AssertionError("the process grew");
    }
  }

  private static Void buildRepeatedly(String uri, IndexConfig config) {
    for (int build = 0; build < BUILDS_PER_LANE; build++) {
      try (DistributedIndexBuilder table = TableSettings.of(uri).workers(2).open()) {
        if (table.execute(config.replace(true)).rows() != Tables.ROWS) {
          throw new AssertionError(config.name() + " misses rows");
        }
      }
    }
    return null;
  }

  private static final class Usage {
    final long residentMib;
    final int threads = new File("/proc/self/task").list().length;
    final int files = new File("/proc/self/fd").list().length;

    Usage() throws IOException {
      String status = Files.readString(Path.of("/proc/self/status"));
      residentMib = Long.parseLong(status.replaceFirst("(?s).*VmRSS:\\s*(\\d+).*", "$1")) >> 10;
    }
  }
}
