package io.lanceindexer.spark.internal.table;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.LanceIndexerException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.internal.jni.CallWatch;
import io.lanceindexer.internal.jni.NativeLibrary;
import io.lanceindexer.spark.internal.task.Cores;
import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Map;
import java.util.function.Supplier;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.util.AutoCloseables;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.util.TaskCompletionListener;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A table whose native calls notice a killed task and pick up rotated credentials. */
public final class OpenTable implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(OpenTable.class);

  /** Thousands of tasks may read the same key store, so they do it less often than the driver. */
  private static final Duration TASK_RELOAD = Duration.ofSeconds(15);

  private static final Duration DRIVER_RELOAD = Duration.ofSeconds(1);

  /** Something done with the table. */
  @FunctionalInterface
  public interface Call<T> {
    T on(DistributedIndexBuilder builder) throws IOException;
  }

  private final DistributedIndexBuilder builder;
  private final Supplier<TableAccess> access;
  private final Duration reloadEvery;
  private final @Nullable TaskContext task = TaskContext.get();
  private final Deque<AutoCloseable> owned = new ArrayDeque<>();
  private Map<String, String> storageOptions;
  private long loadedAt = System.nanoTime();

  private OpenTable(
      TableSettings settings, Supplier<TableAccess> access, Duration reloadEvery, boolean cached) {
    SparkEnv process = SparkEnv.get();
    // A local driver is the executor too, and loads the library before any task does.
    if (process != null && (task != null || Cores.isLocal(process.conf()))) {
      Cores.ofExecutor(process.conf()).ifPresent(NativeLibrary::limitCores);
    }
    this.builder = cached ? TableCache.acquire(settings, access.get().identity()) : settings.open();
    this.storageOptions = settings.storageOptions();
    this.access = access;
    this.reloadEvery = reloadEvery;
    owned.push(cached ? () -> TableCache.release(builder) : builder);
    if (task != null) {
      task.addTaskCompletionListener((TaskCompletionListener) ended -> close());
    }
  }

  public static OpenTable onDriver(Supplier<TableAccess> access) {
    return new OpenTable(access.get().settings(), access, DRIVER_RELOAD, /* cached= */ false);
  }

  /** Opens the table for the running task, until that ends at the latest. */
  public static OpenTable inTask(TableAccess access) {
    File[] disks = SparkEnv.get().blockManager().diskBlockManager().localDirs();
    File spill = disks[TaskContext.getPartitionId() % disks.length];
    // Only the driver plans by the workers. Fewer than the cores would give a task a pool of its
    // own.
    int cores = Runtime.getRuntime().availableProcessors();
    TableSettings settings = access.settings().workers(cores).spillFolder(spill.getPath());
    return new OpenTable(settings, () -> access, TASK_RELOAD, /* cached= */ false);
  }

  /** Takes the table from the {@link TableCache}, on the driver or until the running task ends. */
  public static OpenTable forQuery(TableAccess access) {
    return new OpenTable(access.settings(), () -> access, TASK_RELOAD, /* cached= */ true);
  }

  public <T> T call(Call<T> call) {
    CallWatch watch = CallWatch.cancelWhen(this::reloadAndCheckKilled);
    try (watch) {
      return call.on(builder);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** Opens something that closes with this table, before whatever was opened earlier. */
  public <T extends AutoCloseable> T own(Call<T> open) {
    T opened = call(open);
    owned.push(opened);
    return opened;
  }

  /** An allocator that closes with this table, after whatever is opened later. */
  public BufferAllocator newAllocator() {
    return own(unused -> new RootAllocator());
  }

  private boolean reloadAndCheckKilled() {
    if (System.nanoTime() - loadedAt >= reloadEvery.toNanos()) {
      try {
        Map<String, String> current = access.get().settings().storageOptions();
        if (!current.equals(storageOptions)) {
          storageOptions = current;
          // Whoever comes with the old credentials must not get the new ones.
          TableCache.evict(builder);
          builder.updateStorageOptions(current);
        }
      } catch (LanceIndexerException e) {
        // A key store cannot be read while it is being replaced.
        LOG.warn("Keeping the storage options that were read earlier: {}", e.getMessage());
      }
      loadedAt = System.nanoTime();
    }
    // Spark kills most tasks by setting this flag, with no interrupt.
    return task != null && task.isInterrupted();
  }

  @Override
  public void close() {
    try {
      AutoCloseables.close(owned);
    } catch (Exception e) {
      throw new LanceIndexerException("cannot close the table: " + e.getMessage(), e);
    } finally {
      owned.clear();
    }
  }
}
