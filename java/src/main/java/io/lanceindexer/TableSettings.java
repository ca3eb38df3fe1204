package io.lanceindexer;

import java.io.File;
import java.io.Serializable;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * Where a table is, and what a process may spend on it. Immutable: each setter returns a copy.
 *
 * <p>The serialized form holds the storage options and the namespace's, and so any credentials
 * among them.
 */
public final class TableSettings implements Serializable {
  private static final long serialVersionUID = 1L;
  private static final long MIN_MEMORY = 1L << 20;
  private static final Pattern NOT_RELATIVE = Pattern.compile("[A-Za-z][\\w+.-]*:/|\\s*$");

  private static final String NAMED = "namespace:";

  private final String uri;
  private @Nullable List<String> name;
  private @Nullable Namespace namespace;
  private @Nullable TableLocation location;
  private @Nullable LocationSupplier renewal;
  private @Nullable String branch;
  private @Nullable TableVersion at;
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

  /** The table that a namespace knows by a name such as {@code db.docs}. It is never a path. */
  public static TableSettings of(Namespace namespace, String name) {
    return of(namespace, TableNames.parse(name));
  }

  /** The table that a namespace knows by the parts of a name. */
  public static TableSettings of(Namespace namespace, List<String> id) {
    TableSettings settings = new TableSettings(NAMED + TableNames.format(id));
    settings.name = List.copyOf(id);
    settings.namespace = Objects.requireNonNull(namespace, "namespace");
    return settings;
  }

  /**
   * The table's absolute path, or its URI. A named table gives {@code namespace:db.docs}, and
   * {@link DistributedIndexBuilder#location()} says where it is.
   */
  public String uri() {
    return uri;
  }

  /** The parts of the table's name, if it was given by one. */
  public Optional<List<String>> name() {
    return Optional.ofNullable(name);
  }

  /** The table's namespace, unless it was given by a path or these settings are for workers. */
  public Optional<Namespace> namespace() {
    return Optional.ofNullable(namespace);
  }

  /**
   * Settings for a process that runs tasks, and may be unable to reach the catalog. They hold none
   * of its options, and cannot commit to a table whose versions it manages. The settings of a table
   * that was given by a path stay as they are.
   *
   * @param now the driver's {@link DistributedIndexBuilder#location()}
   * @param renewal asked on a thread of the worker's builder, when the keys are half spent
   */
  public TableSettings forWorkers(TableLocation now, LocationSupplier renewal) {
    if (name == null) {
      return this;
    }
    TableSettings copy = copy();
    copy.namespace = null;
    copy.location = Objects.requireNonNull(now, "now");
    copy.renewal = Objects.requireNonNull(renewal, "renewal");
    return copy;
  }

  /** What {@link #forWorkers} was given. */
  public Optional<TableLocation> location() {
    return Optional.ofNullable(location);
  }

  /** Sets the branch to read and write, which must exist. The default is {@code main}. */
  public TableSettings branch(String name) {
    TableSettings copy = copy();
    copy.branch = name.equals("main") ? null : name;
    return copy;
  }

  /** The branch, unless it is {@code main}. */
  public Optional<String> branch() {
    return Optional.ofNullable(branch);
  }

  /**
   * Sets the version that is read, searched, listed and verified in place of the latest. The
   * builder then refuses to build or commit.
   */
  public TableSettings at(TableVersion version) {
    TableSettings copy = copy();
    copy.at = Objects.requireNonNull(version, "version");
    return copy;
  }

  /** The version to read, unless it is the latest. */
  public Optional<TableVersion> at() {
    return Optional.ofNullable(at);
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

  /**
   * Opens the table. Nothing is read until the first call, but a {@link TableResolver} is asked.
   */
  public DistributedIndexBuilder open() {
    if (location != null && renewal != null) {
      return forWorkers(KeyRenewal.freshened(location, renewal), renewal).openLocated();
    }
    Namespace catalog = namespace;
    List<String> id = name;
    if (catalog != null && id != null && !catalog.isNative()) {
      return forWorkers(catalog.locate(id), () -> catalog.locate(id)).openLocated();
    }
    return new DistributedIndexBuilder(this, null);
  }

  private DistributedIndexBuilder openLocated() {
    return new DistributedIndexBuilder(this, renewal);
  }

  /** A {@code Source} of {@code table/address.rs}. */
  Map<String, Object> sourceJson() {
    Map<String, Object> json = new HashMap<>();
    json.put(name == null ? "uri" : "name", name == null ? uri : name);
    namespace().ifPresent(given -> json.put("namespace", given.toJson()));
    location().ifPresent(given -> json.put("location", given.toJson()));
    branch().ifPresent(given -> json.put("branch", given));
    at().ifPresent(given -> json.put("at", given.toJson()));
    return json;
  }

  /** The table's name, or else its path or URI. */
  @Override
  public String toString() {
    return name == null ? uri : TableNames.format(name);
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
    copy.name = name;
    copy.namespace = namespace;
    copy.location = location;
    copy.renewal = renewal;
    copy.branch = branch;
    copy.at = at;
    copy.storageOptions = storageOptions;
    copy.workers = workers;
    copy.memoryBudget = memoryBudget;
    copy.taskMemoryBudget = taskMemoryBudget;
    copy.spillFolder = spillFolder;
    copy.indexCacheSize = indexCacheSize;
    return copy;
  }
}
