package io.lanceindexer.flink.internal.sql;

import static org.apache.flink.configuration.ConfigOptions.key;
import static org.apache.flink.table.factories.FactoryUtil.CONNECTOR;
import static org.apache.flink.table.factories.FactoryUtil.SINK_PARALLELISM;

import io.lanceindexer.IndexConfig;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.LanceSink;
import io.lanceindexer.flink.OnBadRow;
import io.lanceindexer.internal.append.Setup;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.MemorySize;
import org.apache.flink.table.types.logical.RowType;

/** Reads the {@code WITH} clause of a table. An index's own options pass through unread. */
public final class SinkOptions {
  private static final String NEW_TABLE = "sink.new-table.";

  static final ConfigOption<String> UID = key("sink.uid").stringType().noDefaultValue();
  private static final ConfigOption<Boolean> ALLOW_MISMATCH =
      key("sink.restore.allow-mismatch").booleanType().noDefaultValue();
  private static final ConfigOption<OnBadRow> ON_BAD_ROW =
      key("sink.on-bad-row").enumType(OnBadRow.class).noDefaultValue();
  private static final ConfigOption<Boolean> ADD_COLUMNS =
      key("sink.add-columns").booleanType().noDefaultValue();
  private static final ConfigOption<Boolean> STABLE_ROW_IDS =
      key(NEW_TABLE + "stable-row-ids").booleanType().defaultValue(false);
  private static final ConfigOption<String> FILE_VERSION =
      key(NEW_TABLE + "file-version").stringType().noDefaultValue();
  private static final ConfigOption<Long> ROWS = key("upkeep.rows").longType().noDefaultValue();
  private static final ConfigOption<Duration> INTERVAL =
      key("upkeep.interval").durationType().noDefaultValue();
  private static final ConfigOption<Integer> PARALLELISM =
      key("upkeep.parallelism").intType().noDefaultValue();
  private static final ConfigOption<MemorySize> MEMORY =
      key("upkeep.memory").memoryType().noDefaultValue();
  private static final ConfigOption<Boolean> COMPACT =
      key("upkeep.compact").booleanType().noDefaultValue();
  private static final ConfigOption<Duration> KEEP_VERSIONS =
      key("upkeep.keep-versions").durationType().noDefaultValue();

  static final Set<ConfigOption<?>> FIXED =
      Set.of(
          UID,
          ALLOW_MISMATCH,
          ON_BAD_ROW,
          ADD_COLUMNS,
          STABLE_ROW_IDS,
          FILE_VERSION,
          SINK_PARALLELISM,
          ROWS,
          INTERVAL,
          PARALLELISM,
          MEMORY,
          COMPACT,
          KEEP_VERSIONS);

  private static final String UPKEEP_OPTION = "upkeep.option.";
  private static final Pattern VECTOR = Pattern.compile("vector\\.(.+)\\.dimension");
  private static final Pattern INDEX = Pattern.compile("index\\.(.+)\\.([^.]+)");

  final LanceSink sink;
  private final Map<String, String> options;
  private final Configuration fixed;
  private final Map<String, Integer> dimensions = new HashMap<>();
  private final List<IndexConfig> indexes = new ArrayList<>();

  private SinkOptions(TableSettings table, Map<String, String> options, RowType rowType) {
    requireKnown(options);
    // The operators' UIDs derive from the path as it was given.
    String path = options.get(TableOptions.PATH.key());
    sink =
        path != null
            ? LanceSink.to(path, rowType)
            : LanceSink.to(table.namespace().orElseThrow(), table.toString(), rowType);
    table.branch().ifPresent(sink::branch);
    sink.storageOptions(table.storageOptions());
    this.options = options;
    fixed = Configuration.fromMap(options);
    fixed.getOptional(UID).ifPresent(sink::uid);
    fixed.getOptional(ALLOW_MISMATCH).ifPresent(sink::allowRestoreMismatch);
    fixed.getOptional(ON_BAD_ROW).ifPresent(sink::onBadRow);
    fixed.getOptional(ADD_COLUMNS).ifPresent(sink::addColumns);
    fixed.getOptional(STABLE_ROW_IDS).ifPresent(sink::stableRowIds);
    fixed.getOptional(FILE_VERSION).ifPresent(sink::fileVersion);
    fixed.getOptional(SINK_PARALLELISM).ifPresent(sink::parallelism);
    fixed.getOptional(ROWS).ifPresent(sink::upkeepRows);
    fixed.getOptional(INTERVAL).ifPresent(sink::upkeepInterval);
    fixed.getOptional(PARALLELISM).ifPresent(sink::upkeepParallelism);
    fixed.getOptional(MEMORY).map(MemorySize::getBytes).ifPresent(sink::upkeepMemory);
    fixed.getOptional(COMPACT).ifPresent(sink::upkeepCompact);
    fixed.getOptional(KEEP_VERSIONS).ifPresent(sink::upkeepKeepVersions);

    Map<String, Map<String, String>> ofIndexes = new TreeMap<>();
    options.forEach(
        (name, value) -> {
          Matcher vector = VECTOR.matcher(name);
          Matcher index = INDEX.matcher(name);
          if (vector.matches()) {
            dimensions.put(vector.group(1), fixed.get(key(name).intType().noDefaultValue()));
          } else if (index.matches()) {
            ofIndexes
                .computeIfAbsent(index.group(1), unused -> new TreeMap<>())
                .put(index.group(2), value);
          } else if (name.startsWith(UPKEEP_OPTION)) {
            sink.upkeepOption(name.substring(UPKEEP_OPTION.length()), value);
          }
        });
    dimensions.forEach(sink::vector);
    ofIndexes.forEach(this::addIndex);
  }

  /** Options that say themselves where the table is. */
  static SinkOptions of(Map<String, String> options, RowType rowType) {
    return new SinkOptions(TableOptions.of(options), options, rowType);
  }

  /** The options of a table that a catalog has named. */
  public static SinkOptions ofCatalogTable(
      TableSettings table, Map<String, String> options, RowType rowType) {
    return new SinkOptions(TableOptions.ofCatalogTable(table, options), options, rowType);
  }

  /** The name of the option that declares a vector. */
  public static String dimensionOf(String column) {
    return "vector." + column + ".dimension";
  }

  /** The declared vectors. */
  public Map<String, Integer> dimensions() {
    return dimensions;
  }

  /** What a catalog asks of the table, whose statement names just the columns that it wants. */
  public Setup setup() {
    return new Setup(fixed.get(STABLE_ROW_IDS), fixed.get(FILE_VERSION), true);
  }

  /** The declared indexes. */
  public List<IndexConfig> indexes() {
    return indexes;
  }

  /** The options to store with a table, where all its readers see them. */
  public Map<String, String> lasting() {
    Map<String, String> lasting = new HashMap<>(options);
    lasting
        .keySet()
        .removeIf(
            name ->
                name.equals(CONNECTOR.key())
                    || name.startsWith("vector.")
                    || name.startsWith(NEW_TABLE));
    for (String name : lasting.keySet()) {
      boolean ofStore = name.startsWith(TableOptions.STORAGE);
      if (ofStore
          || name.equals(TableOptions.BRANCH.key())
          || name.equals(SourceOptions.VERSION.key())) {
        String place = ofStore ? "to the catalog" : "in an OPTIONS hint";
        throw new InvalidInputException(
            "option '" + name + "' cannot be stored with a table; give it " + place);
      }
    }
    return lasting;
  }

  private void addIndex(String name, Map<String, String> own) {
    String prefix = "index." + name + ".";
    String column = own.remove("column");
    String type = own.remove("type");
    if (column == null || type == null) {
      throw TableOptions.missing(prefix + (column == null ? "column" : "type"));
    }
    own.remove("min-rows");
    IndexConfig config = IndexConfig.of(name, column, type).options(own);
    sink.index(config, fixed.get(key(prefix + "min-rows").longType().defaultValue(1L)));
    indexes.add(config);
  }

  /** Refuses an option that neither the sink nor the source reads, since one table is both. */
  static void requireKnown(Map<String, String> options) {
    for (String name : options.keySet()) {
      boolean known =
          TableOptions.has(name)
              || SourceOptions.has(name)
              || name.startsWith(UPKEEP_OPTION)
              || VECTOR.matcher(name).matches()
              || INDEX.matcher(name).matches()
              || FIXED.stream().anyMatch(option -> option.key().equals(name));
      if (!known) {
        throw new InvalidInputException(
            "unknown option '"
                + name
                + "'; the options are index.<name>.<option>, vector.<column>.dimension,"
                + " namespace.<option>, storage.<option>, storage.secret.<option>,"
                + " search.<option>, upkeep.option.<option>, "
                + LanceTableFactory.OPTIONS.stream()
                    .map(ConfigOption::key)
                    .sorted()
                    .collect(Collectors.joining(", ")));
      }
    }
  }
}
