package io.lanceindexer;

import java.io.File;
import java.io.Serializable;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * Where a table is, and what a process may spend on it. Immutable: each setter returns a copy.
 *
 * <p>The serialized form holds the storage options, and so any credentials among them.
 */
public final class TableSettings implements Serializable {
  private static final long serialVersionUID = 1L;
  private static final long MIN_MEMORY = 1L << 20;
  private static final Pattern NOT_RELATIVE = Pattern.compile("[A-Za-z][\\w+.-]*:/|\\s*$");

  private final String uri;
  private Map<String, String> storageOptions = Map.of();
  private int workers = Runtime.getRuntime().availableProcessors();
  private long memoryBudget = 1L << 30;
  private @Nullable Long taskMemoryBudget;
  private @Nullable String spillFolder;
  private long indexCacheSize = 1L << 30;

  private TableSettings(String uri) {
    this.uri = uri;
  }

  /**
   * The table at a path, or at a URI such as {@code s3://bucket/events.lance}. A relative path is
   * made absolute here, because the processes that are sent these settings start elsewhere.
   */
  public static TableSettings of(String uri) {
    return new TableSettings(
        NOT_RELATIVE.matcher(uri).lookingAt() ? uri : new File(uri).getAbsolutePath());
  }

  /** The table's absolute path, or its URI. */
  public String uri() {
    return uri;
  }

  /** Sets Lance's storage options, such as {@code aws_region}. They never enter a plan. */
  public TableSettings storageOptions(Map<String, String> options) {
    TableSettings copy = copy();
    copy.storageOptions = Map.copyOf(options);
    return copy;
  }

  /** Lance's storage options. */
  public Map<String, String> storageOptions() {
    return storageOptions;
  }

  /** Sets how many tasks run at once, which also sizes plans. The default is the core count. */
  public TableSettings workers(int count) {
    if (count < 1) {
      throw new InvalidInputException("workers must be at least 1, not " + count);
    }
    TableSettings copy = copy();
    copy.workers = count;
    return copy;
  }

  /** How many tasks run at once. */
  public int workers() {
    return workers;
  }

  /**
   * Sets the native memory of a thread-pool build, 1 GiB by default. The workers share half, a
   * quarter holds blocks between stages, and the rest is left for Lance's buffers.
   */
  public TableSettings memoryBudget(long bytes) {
    TableSettings copy = copy();
    copy.memoryBudget = checkedMemory(bytes);
    return copy;
  }

  /** The native memory of a thread-pool build, in bytes. */
  public long memoryBudget() {
    return memoryBudget;
  }

  /** Sets what one task may hold, in place of its share of the {@link #memoryBudget(long)}. */
  public TableSettings taskMemoryBudget(long bytes) {
    TableSettings copy = copy();
    copy.taskMemoryBudget = checkedMemory(bytes);
    return copy;
  }

  /** What one task may hold, in bytes. */
  public long taskMemoryBudget() {
    return taskMemoryBudget != null
        ? taskMemoryBudget
        : Math.max(MIN_MEMORY, memoryBudget / 2 / workers);
  }

  /** Sets the local folder for blocks past the budget. The default is the temporary folder. */
  public TableSettings spillFolder(String path) {
    TableSettings copy = copy();
    copy.spillFolder = Objects.requireNonNull(path, "path");
    return copy;
  }

  /** The local folder for blocks past the budget, if one was set. */
  public Optional<String> spillFolder() {
    return Optional.ofNullable(spillFolder);
  }

  /** Sets the bytes of opened indexes that a builder keeps for searches, 1 GiB by default. */
  public TableSettings indexCacheSize(long bytes) {
    if (bytes < 0) {
      throw new InvalidInputException("the index cache's size must not be negative: " + bytes);
    }
    TableSettings copy = copy();
    copy.indexCacheSize = bytes;
    return copy;
  }

  /** The bytes of opened indexes that a builder keeps for searches. */
  public long indexCacheSize() {
    return indexCacheSize;
  }

  /** Opens the table. Nothing is read until the first call. */
  public DistributedIndexBuilder open() {
    return new DistributedIndexBuilder(this);
  }

  private static long checkedMemory(long bytes) {
    if (bytes < MIN_MEMORY) {
      throw new InvalidInputException(
          "a memory budget must be at least 1 MiB, not " + bytes + " bytes");
    }
    return bytes;
  }

  private TableSettings copy() {
    TableSettings copy = new TableSettings(uri);
    copy.storageOptions = storageOptions;
    copy.workers = workers;
    copy.memoryBudget = memoryBudget;
    copy.taskMemoryBudget = taskMemoryBudget;
    copy.spillFolder = spillFolder;
    copy.indexCacheSize = indexCacheSize;
    return copy;
  }
}
