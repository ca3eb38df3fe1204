package io.lanceindexer;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.grack.nanojson.JsonWriter;
import io.lanceindexer.internal.engine.Driver;
import io.lanceindexer.internal.engine.Engine;
import io.lanceindexer.internal.engine.Exchange;
import io.lanceindexer.internal.engine.FirstRound;
import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.ThreadPoolEngine;
import io.lanceindexer.internal.engine.Worker;
import io.lanceindexer.internal.engine.WorkerOwner;
import io.lanceindexer.internal.jni.ArrowStreams;
import io.lanceindexer.internal.jni.JoinQueries;
import io.lanceindexer.internal.jni.Json;
import io.lanceindexer.internal.jni.Native;
import io.lanceindexer.internal.jni.NativeHandle;
import io.lanceindexer.internal.jni.NativeLibrary;
import io.lanceindexer.internal.jni.NativeTable;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.types.pojo.Schema;
import org.jspecify.annotations.Nullable;

/**
 * Builds and keeps the indexes of one Lance table.
 *
 * <pre>{@code
 * try (DistributedIndexBuilder table = TableSettings.of("events.lance").workers(8).open()) {
 *   table.execute(IndexConfig.of("by_id", "id", type));
 * }
 * }</pre>
 *
 * <p>{@link #execute} runs every stage on a thread pool. The stages of a build are also methods of
 * their own, for an engine to run on many machines, each with its own builder. Any task may run
 * twice.
 *
 * <p>Threads may share a builder. An interrupt or {@link #close} stops a running call with a {@link
 * CancelledException}, but a commit or a drop that has begun runs to its end.
 */
public final class DistributedIndexBuilder extends WorkerOwner implements AutoCloseable {
  private final TableSettings settings;
  private final NativeTable table = Worker.of(this).table();
  private final @Nullable KeyRenewal renewal;

  DistributedIndexBuilder(TableSettings settings, @Nullable LocationSupplier keys) {
    super(openWorker(settings));
    this.settings = settings;
    this.renewal =
        keys == null
            ? null
            : new KeyRenewal(settings.location().orElseThrow(), keys, this::updateLocation);
  }

  private DistributedIndexBuilder(
      DistributedIndexBuilder base, NativeTable view, @Nullable KeyRenewal renewal) {
    super(Worker.of(base).on(view));
    this.settings = base.settings;
    this.renewal = renewal;
  }

  private static Worker openWorker(TableSettings settings) {
    NativeLibrary.load(LanceIndexerException::new);
    String spillFolder = settings.spillFolder().orElse(System.getProperty("java.io.tmpdir"));
    NativeHandle handle =
        new NativeHandle(
            () ->
                Native.open(
                    JsonWriter.string(settings.sourceJson()),
                    JsonWriter.string(settings.storageOptions()),
                    settings.workers(),
                    settings.taskMemoryBudget(),
                    settings.indexCacheSize(),
                    spillFolder));
    return new Worker(
        new NativeTable(handle), settings.taskMemoryBudget() / 2, spillFolder, Engines::unwrap);
  }

  /** Opens a table with the default {@link TableSettings}. */
  public static DistributedIndexBuilder open(String uri) {
    return TableSettings.of(uri).open();
  }

  /**
   * This builder, with a timeout for each search, join, lookup and {@link #pin}. One that passes it
   * is cancelled with a {@link TimedOutException}. Nothing is opened: closing either closes both.
   */
  public DistributedIndexBuilder withTimeout(Duration timeout) {
    if (timeout.isNegative() || timeout.isZero()) {
      throw new InvalidInputException("a timeout must be positive, not " + timeout);
    }
    String message = "the query passed its timeout of " + timeout + ", and was cancelled";
    return new DistributedIndexBuilder(
        this, table.withTimeout(timeout, () -> new TimedOutException(message)), renewal);
  }

  /**
   * Opens a builder that reads the {@link #version()} of this moment in every call, and refuses to
   * build or commit. It shares this one's caches, keys and timeout. Close it before this one.
   */
  public DistributedIndexBuilder pin() {
    return new DistributedIndexBuilder(this, table.pin(), null);
  }

  /** Replaces all storage options, to rotate keys. Running tasks use them within a second. */
  public void updateStorageOptions(Map<String, String> options) {
    Native.updateStorageOptions(table.id(), JsonWriter.string(Map.copyOf(options)));
  }

  /**
   * Where the table is, with the keys that its catalog vended. The catalog is asked only the first
   * time, and when the keys are half spent. On a branch too, this is the table's root.
   */
  public TableLocation location() {
    return TableLocation.fromJson(table.report("location", null));
  }

  /**
   * Hands fresh keys to a builder opened from {@link TableSettings#forWorkers}. Running tasks use
   * them within a second. Keys that expire before those it has are ignored.
   */
  public void updateLocation(TableLocation location) {
    table.call("update_location", JsonWriter.string(location.toJson()));
  }

  /** The number of the version that is read: the latest, or that of {@link TableSettings#at}. */
  public long version() {
    return table.report("version", null).getLong("version");
  }

  /**
   * Runs every stage on a thread pool. It reuses what an earlier run finished, and rebuilds the
   * segments that other writers change meanwhile.
   */
  public Committed execute(Request request) {
    return execute(request, ProgressListener.NONE);
  }

  /** As {@link #execute(Request)}, reporting progress. */
  public Committed execute(Request request, ProgressListener listener) {
    Round first = FirstRound.ofBuild(request.toJson(), /* engineSorts= */ false);
    return Committed.fromJson(onThreadPool(first, listener));
  }

  /**
   * As {@link #execute(Request)} for several indexes, which share one read of their fragments and
   * one commit. The results are in the order of the requests.
   */
  public List<Committed> executeAll(List<? extends Request> requests) {
    return executeAll(requests, ProgressListener.NONE);
  }

  /** As {@link #executeAll(List)}, reporting progress. */
  public List<Committed> executeAll(List<? extends Request> requests, ProgressListener listener) {
    return Committed.allFromJson(onThreadPool(FirstRound.ofBuilds(requests), listener));
  }

  /**
   * Compacts the table and brings its indexes up to date, on a thread pool and in one commit. It
   * reuses what an earlier run finished, and leaves a healthy table as it is.
   */
  public Maintained maintain(Maintenance request) {
    return maintain(request, ProgressListener.NONE);
  }

  /** As {@link #maintain(Maintenance)}, reporting progress. */
  public Maintained maintain(Maintenance request, ProgressListener listener) {
    return Maintained.fromJson(onThreadPool(FirstRound.ofMaintain(request.toString()), listener));
  }

  /** As {@link #execute(Request)}, but stops before the commit. */
  public SavedBuild prepare(Request request) {
    return prepare(request, ProgressListener.NONE);
  }

  /** As {@link #prepare(Request)}, reporting progress. */
  public SavedBuild prepare(Request request, ProgressListener listener) {
    return SavedBuild.fromBytes(
        Encoded.utf8(onThreadPool(FirstRound.ofPrepare(request.toJson()), listener)));
  }

  /** Compares an index, whoever built it, with the table, on a thread pool. */
  public Verdict verify(String name) {
    return verify(name, ProgressListener.NONE);
  }

  /** As {@link #verify(String)}, reporting progress. */
  public Verdict verify(String name, ProgressListener listener) {
    return Verdict.fromJson(
        onThreadPool(FirstRound.ofVerify(Objects.requireNonNull(name, "name")), listener));
  }

  /** Finds the cheapest search options with which a vector index reaches a recall. */
  public Tuned tune(Tuning request) {
    return Tuned.fromJson(
        onThreadPool(FirstRound.ofTune(request.toString()), ProgressListener.NONE));
  }

  private String onThreadPool(Round first, ProgressListener listener) {
    Worker worker = Worker.of(this);
    Engine pool = new ThreadPoolEngine(worker, settings.workers(), settings.memoryBudget() / 4);
    return new Driver(worker, pool, Engines.reportingTo(listener)).run(first);
  }

  /** The table's indexes. */
  public List<IndexInfo> list() {
    return Json.objects(table.report("list", null), "indexes", IndexInfo::new);
  }

  /** Drops an index. A build or refresh of it that is under way does not bring it back. */
  public void dropIndex(String name) {
    table.call("drop_index", JsonWriter.string(Objects.requireNonNull(name, "name")));
  }

  /**
   * Removes the files of builds abandoned at least {@code olderThan} ago. Committed indexes, and
   * builds with a running task, are safe at any age.
   */
  public Cleaned clean(Duration olderThan, boolean dryRun) {
    Map<String, ?> argument = Map.of("older_than_millis", olderThan.toMillis(), "dry_run", dryRun);
    return new Cleaned(table.report("clean", JsonWriter.string(argument)));
  }

  /** The schema of the {@link #version()} that is read. */
  public Schema schema() {
    return ArrowStreams.readSchema(table.call("schema", null));
  }

  /**
   * Checks a request and plans it, training in this process. An earlier run's plan is kept where it
   * still holds.
   */
  public Plan plan(Request request) {
    return new Plan(table.call("plan", request.toJson()));
  }

  /** Finds and checks what earlier runs of a plan finished. */
  public Remaining remaining(Plan plan) {
    return new Remaining(table.report("remaining", null, plan.bytes));
  }

  /** Cuts a split's rows into blocks, each of which must reach the build of its partition. */
  public BlockIterator split(Plan plan, int split) {
    return new BlockIterator(Worker.of(this).split(plan.bytes, split));
  }

  /**
   * Reads a split's rows for an engine to sort, by {@code key} with nulls first and then by {@code
   * _rowaddr}. A key is a signed int64 or unsigned bytes, and sorts as Lance sorts its value.
   */
  public ArrowReader scanKeys(Plan plan, int split, BufferAllocator allocator) {
    return ArrowStreams.read(
        allocator, stream -> Native.scanKeys(table.id(), plan.bytes, split, stream));
  }

  /** The schema of {@link #scanKeys}. */
  public Schema keySchema(Plan plan) {
    return ArrowStreams.readSchema(table.call("key_schema", null, plan.bytes));
  }

  /** Builds a partition of a plan that has no splits, from its own fragments. */
  public PartitionResult buildDistributedIndex(Plan plan, int partition) {
    return new PartitionResult(Worker.of(this).run(plan.bytes, partition), partition);
  }

  /** Builds a partition from the blocks that the splits cut for it, in any order. */
  public PartitionResult buildDistributedIndex(Plan plan, int partition, Iterator<Block> blocks) {
    try (Exchange exchange = Worker.of(this).newExchange()) {
      blocks.forEachRemaining(block -> exchange.put(block.bytes()));
      return new PartitionResult(exchange.run(plan.bytes, partition), partition);
    }
  }

  /**
   * Builds a partition from rows that an engine sorted: keys as {@link #scanKeys} gave them, or the
   * column's own values, beside their row addresses. Their order is checked.
   *
   * <p>The reader is read on this thread and left open. What it throws is rethrown as it is, or as
   * the cause of an {@link java.io.UncheckedIOException}. No Arrow memory is held on return.
   */
  public PartitionResult buildDistributedIndex(Plan plan, int partition, ArrowReader sorted) {
    return new PartitionResult(SortedStream.build(table, plan, partition, sorted), partition);
  }

  /** Checks that a segment's partitions are complete and merges them. Others are ignored. */
  public SegmentResult mergeMetadata(
      Plan plan, int segment, Collection<PartitionResult> partitions) {
    Set<Integer> own = Set.copyOf(plan.partitionsOf(segment));
    List<PartitionResult> results = new ArrayList<>(partitions);
    results.removeIf(result -> !own.contains(result.partition()));
    return new SegmentResult(
        table.call("merge", Integer.toString(segment), with(plan, results)), segment);
  }

  /**
   * Commits every segment of a plan, if they still hold for the latest version of the table.
   * Committing them again changes nothing, which is how this finds out about a lost reply.
   *
   * @throws StalePlanException if the table changed under a segment
   * @throws CommitUnknownException if the store stayed out of reach after a lost reply
   */
  public Committed commitIndex(Plan plan, Collection<SegmentResult> segments) {
    return new Committed(table.report("commit", null, with(plan, segments)));
  }

  private static byte[][] with(Plan plan, Collection<? extends Encoded> results) {
    List<Encoded> documents = new ArrayList<>(List.of(plan));
    documents.addAll(results);
    return Encoded.bytesOf(documents);
  }

  /**
   * Searches an index in this process, in up to {@code workers} tasks at once.
   *
   * <p>The rows come best first, with the selected columns and then {@code _score} or {@code
   * _distance}. Equal ones come in the order of their row ids.
   */
  public ArrowReader search(Search search, BufferAllocator allocator) {
    return ArrowStreams.read(
        allocator, stream -> table.timed(() -> Native.search(table.id(), search.toJson(), stream)));
  }

  /** As {@link #search}, giving each row as a JSON object on one line. */
  public List<String> searchAsJson(Search search) {
    return jsonLines("search_as_json", search.toJson());
  }

  /**
   * Finds rows by their keys or by a filter, in this process. They are read as the reader is.
   *
   * @throws NotFoundException if no index serves the lookup, and it allows no scan
   */
  public ArrowReader lookup(Lookup lookup, BufferAllocator allocator) {
    return table.lookup(lookup.toJson(), allocator);
  }

  /** As {@link #lookup}, giving each row as a JSON object on one line. */
  public List<String> lookupAsJson(Lookup lookup) {
    return jsonLines("lookup_as_json", lookup.toJson());
  }

  private List<String> jsonLines(String call, String request) {
    String rows = new String(table.timed(() -> table.call(call, request)), UTF_8);
    return rows.lines().collect(Collectors.toUnmodifiableList());
  }

  /**
   * Finds the neighbours of many vectors in this process, visiting each segment once.
   *
   * <p>The search comes from {@link Search#neighbours}. The rows start with {@code _query}, the
   * vector's place in {@code vectors}, and ascend by that. With no vectors there is only a schema.
   */
  public ArrowReader joinNeighbours(Search search, double[][] vectors, BufferAllocator allocator) {
    return join(search, JoinQueries.ofVectors(vectors), allocator);
  }

  /** The same for texts, on a {@code minhash} index. */
  public ArrowReader joinNeighbours(Search search, List<String> texts, BufferAllocator allocator) {
    return join(search, JoinQueries.ofTexts(texts), allocator);
  }

  /**
   * The same for the vectors of the table's own rows, each of which is not its own neighbour.
   *
   * @param rowIds the {@code _rowid} of each, in the version that this builder searches
   */
  public ArrowReader joinNeighbours(
      Search search, double[][] vectors, long[] rowIds, BufferAllocator allocator) {
    return join(search, JoinQueries.ofVectors(vectors).excluding(rowIds), allocator);
  }

  /** The same for the texts of the table's own rows. */
  public ArrowReader joinNeighbours(
      Search search, List<String> texts, long[] rowIds, BufferAllocator allocator) {
    return join(search, JoinQueries.ofTexts(texts).excluding(rowIds), allocator);
  }

  private ArrowReader join(Search search, JoinQueries queries, BufferAllocator allocator) {
    Function<Round, ArrowReader> attempt =
        first -> {
          byte[] plan = table.call("plan_join", search.toJson());
          return table.joinNeighbours(plan, queries, /* portable= */ false, allocator);
        };
    return table.timed(() -> Driver.restarting(FirstRound.ofSearch(search.toJson()), attempt));
  }

  /** Cancels the running calls, and frees the builder. Closing again does nothing. */
  @Override
  public void close() {
    if (renewal != null) {
      renewal.close();
    }
    table.close();
  }
}
