package io.lanceindexer.flink;

import io.lanceindexer.IndexConfig;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Maintenance;
import io.lanceindexer.Namespace;
import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.internal.rows.ArrowSchemas;
import io.lanceindexer.flink.internal.sink.AppendSink;
import io.lanceindexer.flink.internal.sink.ChainedAsWriter;
import io.lanceindexer.flink.internal.sink.Changelog;
import io.lanceindexer.flink.internal.sink.NotNullEnforcer;
import io.lanceindexer.flink.internal.sink.PrimaryKey;
import io.lanceindexer.flink.internal.sink.RowGate;
import io.lanceindexer.flink.internal.sink.Submission;
import io.lanceindexer.flink.internal.storage.FileSystemSettings;
import io.lanceindexer.flink.internal.upkeep.KeptIndex;
import io.lanceindexer.flink.internal.upkeep.TableUpkeep;
import io.lanceindexer.flink.internal.upkeep.UpkeepOptions;
import io.lanceindexer.flink.internal.upkeep.UpkeepRules;
import io.lanceindexer.internal.append.AppendTable;
import io.lanceindexer.internal.append.Setup;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamSink;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.operators.ProcessOperator;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.util.OutputTag;
import org.jspecify.annotations.Nullable;

/**
 * Appends a stream to a Lance table exactly once, or applies a changelog to it by a {@linkplain
 * #primaryKey key}, and keeps the table compact and its indexes current.
 *
 * <pre>{@code
 * LanceSink.to("s3://bucket/events.lance", rowType)
 *     .vector("embedding", 768)
 *     .index(IndexConfig.of("by_id", "id", type))
 *     .attach(rows);
 * }</pre>
 *
 * <p>Rows become visible when a checkpoint completes, or at the end of a bounded input. A missing
 * table is created, and an existing one is never overwritten.
 */
public final class LanceSink {
  private final RowType rowType;
  private final Map<String, Integer> dimensions = new HashMap<>();
  private final List<KeptIndex> indexes = new ArrayList<>();
  private final Map<String, String> upkeepOptions = new HashMap<>();
  private PrimaryKey key;
  private TableSettings table;
  private final String tableAsGiven;
  private @Nullable String uid;
  private @Nullable Integer parallelism;
  private @Nullable Integer upkeepParallelism;
  private long upkeepRows = 1_000_000;
  private Duration upkeepInterval = Duration.ofMinutes(1);
  private boolean upkeepCompact = true;
  private @Nullable Duration upkeepKeepVersions;
  private boolean allowRestoreMismatch;
  private boolean stableRowIds;
  private @Nullable String fileVersion;
  private boolean addColumns;
  private OnBadRow onBadRow = OnBadRow.FAIL;
  private @Nullable DataStream<BadRow> badRows;

  private LanceSink(TableSettings table, String tableAsGiven, RowType rowType) {
    this.rowType = Objects.requireNonNull(rowType, "rowType");
    this.key = new PrimaryKey(rowType, List.of());
    this.table = table.taskMemoryBudget(128L << 20);
    this.tableAsGiven = tableAsGiven;
  }

  /** A sink for rows of {@code rowType}, whose columns match the table's by name. */
  public static LanceSink to(String uri, RowType rowType) {
    if (uri.isBlank()) {
      throw new InvalidInputException("the path of the table is empty");
    }
    return new LanceSink(TableSettings.of(uri), uri, rowType);
  }

  /**
   * A sink for the table that a namespace knows by a name such as {@code db.docs}. The namespace's
   * options travel in the job graph, and the task managers must be able to reach it.
   */
  public static LanceSink to(Namespace namespace, String name, RowType rowType) {
    TableSettings table = TableSettings.of(namespace, name);
    return new LanceSink(table, table.uri(), rowType);
  }

  /** Writes to a branch of the table, which must exist. The default is {@code main}. */
  public LanceSink branch(String name) {
    table = table.branch(name);
    return this;
  }

  /**
   * Lance's storage options, such as {@code aws_region}. They replace the settings of Flink's file
   * system for the same store, and travel in the job graph.
   */
  public LanceSink storageOptions(Map<String, String> options) {
    table = table.storageOptions(options);
    return this;
  }

  /**
   * Makes the stream a changelog. A row of kind {@code INSERT} or {@code UPDATE_AFTER} replaces any
   * with the same values in these columns. One of the other two kinds deletes it, and needs only
   * its key. The changes to one key must all come from one subtask, and the last of them wins.
   *
   * <p>The table records the key, and the sink keeps an index on it.
   */
  public LanceSink primaryKey(String... columns) {
    if (columns.length == 0) {
      throw new InvalidInputException("the primary key has no column");
    }
    key = new PrimaryKey(rowType, List.of(columns));
    return this;
  }

  /** Stores an {@code ARRAY} column, named by its dotted path, as a vector. */
  public LanceSink vector(String column, int dimension) {
    requirePositive(dimension, "the dimension of vector " + column);
    dimensions.put(column, dimension);
    return this;
  }

  /** Keeps an index current, and creates it from {@code config} whenever it is missing. */
  public LanceSink index(IndexConfig config) {
    return index(config, 1);
  }

  /**
   * As {@link #index(IndexConfig)}, but creates the index only once the table has {@code minRows}
   * rows or the input ends, so that what the index learns comes from enough of them.
   */
  public LanceSink index(IndexConfig config, long minRows) {
    requirePositive(minRows, "the minimum rows of index " + config.name());
    if (indexes.stream().anyMatch(index -> index.name().equals(config.name()))) {
      throw new InvalidInputException("index '" + config.name() + "' is declared twice");
    }
    indexes.add(new KeptIndex(config, minRows));
    return this;
  }

  /** Starts upkeep once this many rows wait for it. The default is a million. */
  public LanceSink upkeepRows(long rows) {
    requirePositive(rows, "the upkeep rows");
    upkeepRows = rows;
    return this;
  }

  /** Starts upkeep once a committed row has waited this long. The default is a minute. */
  public LanceSink upkeepInterval(Duration interval) {
    if (interval.isNegative()) {
      throw new InvalidInputException("the upkeep interval must not be negative");
    }
    upkeepInterval = interval;
    return this;
  }

  /** Whether upkeep joins small fragments and drops deleted rows, as it does by default. */
  public LanceSink upkeepCompact(boolean compact) {
    upkeepCompact = compact;
    return this;
  }

  /**
   * Has upkeep remove the versions that a newer one replaced at least {@code age} ago, unless they
   * are tagged. By default it removes none.
   */
  public LanceSink upkeepKeepVersions(Duration age) {
    if (age.isNegative()) {
      throw new InvalidInputException("the age of the versions to keep must not be negative");
    }
    upkeepKeepVersions = age;
    return this;
  }

  /** Gives upkeep an option of {@link Maintenance}, such as {@code retrain}. */
  public LanceSink upkeepOption(String name, Object value) {
    upkeepOptions.put(name, value.toString());
    return this;
  }

  /**
   * The number of subtasks that share the tasks of upkeep. The default is the number of writers.
   */
  public LanceSink upkeepParallelism(int subtasks) {
    requirePositive(subtasks, "the upkeep parallelism");
    upkeepParallelism = subtasks;
    return this;
  }

  /** The native memory that one task of upkeep may hold. The default is 128 MiB. */
  public LanceSink upkeepMemory(long bytes) {
    table = table.taskMemoryBudget(bytes);
    return this;
  }

  /** The number of writers. The default is the parallelism of the input. */
  public LanceSink parallelism(int writers) {
    requirePositive(writers, "the parallelism");
    parallelism = writers;
    return this;
  }

  /**
   * The UID from which all operators of the sink take theirs. The default derives from the table
   * and its branch. If an earlier sink of the job has the same, this one's gets a number.
   */
  public LanceSink uid(String uid) {
    this.uid = Objects.requireNonNull(uid, "uid");
    return this;
  }

  /**
   * Lets the job start from a savepoint that the table is ahead of or behind, although rows may
   * then be doubled or lost. By default such a job fails, and names the table version that matches.
   */
  public LanceSink allowRestoreMismatch(boolean allow) {
    allowRestoreMismatch = allow;
    return this;
  }

  /** Whether the table has stable row ids, if the sink creates it. By default it has not. */
  public LanceSink stableRowIds(boolean stable) {
    stableRowIds = stable;
    return this;
  }

  /** The table's file version, if the sink creates it: 2.0, 2.1 or, by default, 2.2. */
  public LanceSink fileVersion(String version) {
    fileVersion = Objects.requireNonNull(version, "version");
    return this;
  }

  /** Whether the job adds its nullable columns that the table lacks. By default it is refused. */
  public LanceSink addColumns(boolean add) {
    addColumns = add;
    return this;
  }

  /** What becomes of a row that does not fit the table. By default it fails the job. */
  public LanceSink onBadRow(OnBadRow action) {
    onBadRow = Objects.requireNonNull(action, "action");
    return this;
  }

  /**
   * The rows that the sink skips, as a side output.
   *
   * @throws InvalidInputException unless the sink was attached with {@link OnBadRow#SKIP}
   */
  public DataStream<BadRow> badRows() {
    if (badRows == null) {
      throw new InvalidInputException("call onBadRow(SKIP) and attach before badRows");
    }
    return badRows;
  }

  /**
   * Checks the columns and the indexes against the table, and adds the sink to the job.
   *
   * @throws InvalidInputException if a column does not fit, an index cannot be built, or Lance
   *     cannot write the table or follow a setting of Flink's file system
   */
  public DataStreamSink<RowData> attach(DataStream<RowData> rows) {
    int writers = parallelism != null ? parallelism : rows.getParallelism();
    int workers = upkeepParallelism != null ? upkeepParallelism : Math.max(1, writers);
    ReadableConfig flink = rows.getExecutionEnvironment().getConfiguration();
    TableSettings settings = FileSystemSettings.apply(table, flink);
    TableUpkeep upkeep = new TableUpkeep(settings.workers(workers), upkeepRules(settings));
    Submission submission = new Submission(flink, allowRestoreMismatch);
    Setup setup = new Setup(stableRowIds, fileVersion, addColumns);
    AppendSink sink = new AppendSink(settings, rowType, dimensions, key, setup, upkeep, submission);
    sink.check();
    String ownUid = "lance-indexer:" + tableAsGiven + table.branch().map("#"::concat).orElse("");
    String root = unused(uid != null ? uid : ownUid, rows.getExecutionEnvironment());
    // An inherited parallelism stays open to the batch scheduler, as the input's own does.
    boolean chosen = parallelism != null || rows.getTransformation().isParallelismConfigured();
    // SQL's operators have no UIDs, and Flink derives their IDs from which edges it can chain. So
    // the gate takes the place of the enforcer, or else that of the writers. A changelog must keep
    // its own parallelism, or its order would be lost.
    Optional<DataStream<RowData>> unenforced = NotNullEnforcer.inputOf(rows, !key.isEmpty());
    DataStream<RowData> input = unenforced.orElse(rows);
    if (!key.isEmpty()) {
      input = Changelog.paired(input, key, root);
    }
    boolean asWriter = unenforced.isEmpty() && key.isEmpty();
    SingleOutputStreamOperator<RowData> checked = gate(input, sink, asWriter).uid(root + "/check");
    if (asWriter) {
      checked.getTransformation().setParallelism(writers, chosen);
    } else {
      boolean configured = input.getTransformation().isParallelismConfigured();
      checked.getTransformation().setParallelism(input.getParallelism(), configured);
    }
    DataStreamSink<RowData> attached = checked.sinkTo(sink).uid(root).name("Lance");
    attached.getTransformation().setParallelism(writers, chosen);
    return attached;
  }

  private SingleOutputStreamOperator<RowData> gate(
      DataStream<RowData> rows, AppendSink sink, boolean asWriter) {
    OutputTag<BadRow> skipped =
        onBadRow == OnBadRow.SKIP ? new OutputTag<>("bad rows", BadRow.type(rows.getType())) : null;
    // On a keyed stream it would be a keyed operator, whose input a batch job sorts.
    DataStream<RowData> unkeyed =
        new DataStream<>(rows.getExecutionEnvironment(), rows.getTransformation());
    ProcessOperator<RowData, RowData> gate =
        new ProcessOperator<>(new RowGate<>(sink, skipped, BadRow::new));
    String name = "Lance: Check";
    SingleOutputStreamOperator<RowData> checked =
        asWriter
            ? unkeyed.transform(name, rows.getType(), new ChainedAsWriter(gate))
            : unkeyed.transform(name, rows.getType(), gate);
    badRows = skipped == null ? null : checked.getSideOutput(skipped);
    return checked;
  }

  /** The planner gives each SQL job an environment of its own, so earlier jobs do not count. */
  private static String unused(String uid, StreamExecutionEnvironment environment) {
    Set<String> taken = new HashSet<>();
    environment.getTransformations().forEach(step -> taken.add(step.getUid()));
    String unused = uid;
    for (int number = 2; taken.contains(unused); number++) {
      unused = uid + ":" + number;
    }
    return unused;
  }

  private UpkeepRules upkeepRules(TableSettings settings) {
    byte[] schema = ArrowSchemas.toBytes(key.recordIn(ArrowSchemas.of(rowType, dimensions)));
    List<KeptIndex> kept = new ArrayList<>(indexes);
    if (!key.isEmpty()) {
      try (AppendTable target = new AppendTable(settings)) {
        target
            .keyIndexes(schema, KeptIndex.configs(indexes))
            .forEach(config -> kept.add(new KeptIndex(config, 1)));
      }
    }
    Maintenance request = UpkeepOptions.checked(upkeepOptions, schema);
    boolean purges = !key.isEmpty() && !UpkeepRules.setThreshold(upkeepOptions);
    return new UpkeepRules(
        kept, upkeepRows, upkeepInterval, upkeepCompact, purges, upkeepKeepVersions, request);
  }

  private static void requirePositive(long value, String what) {
    if (value < 1) {
      throw new InvalidInputException(what + " must be at least 1, not " + value);
    }
  }
}
