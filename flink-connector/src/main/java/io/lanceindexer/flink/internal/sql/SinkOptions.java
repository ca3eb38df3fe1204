package io.lanceindexer.flink.internal.sql;

import static org.apache.flink.configuration.ConfigOptions.key;
import static org.apache.flink.table.factories.FactoryUtil.CONNECTOR;
import static org.apache.flink.table.factories.FactoryUtil.SINK_PARALLELISM;

import io.lanceindexer.IndexConfig;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.flink.LanceSink;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.GlobalConfiguration;
import org.apache.flink.configuration.MemorySize;
import org.apache.flink.table.types.logical.RowType;

/** Reads the {@code WITH} clause of a table. An index's own options pass through unread. */
final class SinkOptions {
  static final ConfigOption<String> PATH = key("path").stringType().noDefaultValue();
  static final ConfigOption<String> UID = key("sink.uid").stringType().noDefaultValue();
  private static final ConfigOption<Boolean> ALLOW_MISMATCH =
      key("sink.restore.allow-mismatch").booleanType().noDefaultValue();
  private static final ConfigOption<Long> ROWS = key("upkeep.rows").longType().noDefaultValue();
  private static final ConfigOption<Duration> INTERVAL =
      key("upkeep.interval").durationType().noDefaultValue();
  private static final ConfigOption<Integer> PARALLELISM =
      key("upkeep.parallelism").intType().noDefaultValue();
  private static final ConfigOption<MemorySize> MEMORY =
      key("upkeep.memory").memoryType().noDefaultValue();

  static final Set<ConfigOption<?>> OPTIONAL =
      Set.of(UID, ALLOW_MISMATCH, SINK_PARALLELISM, ROWS, INTERVAL, PARALLELISM, MEMORY);

  private static final String STORAGE = "storage.";

  /** Flink masks the value of every option that has "secret" in its name. */
  private static final String SECRET = "storage.secret.";

  private static final Pattern SECRET_NAME =
      Pattern.compile(
          "(?i).*(key|key_base64|credential|encryption_key_sha256)"
              + "|storage\\.headers\\..*(auth|key|cookie|sig).*");
  private static final Pattern URL_WITH_SECRET = Pattern.compile("://[^/@]*:[^/@]*@|[?&]sig=");
  private static final Pattern VECTOR = Pattern.compile("vector\\.(.+)\\.dimension");
  private static final Pattern INDEX = Pattern.compile("index\\.(.+)\\.([^.]+)");

  private SinkOptions() {}

  static LanceSink read(Map<String, String> options, RowType rowType) {
    Configuration fixed = Configuration.fromMap(options);
    String path = fixed.getOptional(PATH).orElseThrow(() -> missing(PATH.key()));
    LanceSink sink = LanceSink.to(path, rowType);
    fixed.getOptional(UID).ifPresent(sink::uid);
    fixed.getOptional(ALLOW_MISMATCH).ifPresent(sink::allowRestoreMismatch);
    fixed.getOptional(SINK_PARALLELISM).ifPresent(sink::parallelism);
    fixed.getOptional(ROWS).ifPresent(sink::upkeepRows);
    fixed.getOptional(INTERVAL).ifPresent(sink::upkeepInterval);
    fixed.getOptional(PARALLELISM).ifPresent(sink::upkeepParallelism);
    fixed.getOptional(MEMORY).map(MemorySize::getBytes).ifPresent(sink::upkeepMemory);

    Map<String, String> storage = new HashMap<>();
    Map<String, Map<String, String>> indexes = new TreeMap<>();
    options.forEach(
        (name, value) -> {
          Matcher vector = VECTOR.matcher(name);
          Matcher index = INDEX.matcher(name);
          if (name.startsWith(STORAGE)) {
            addStorageOption(storage, name, value);
          } else if (vector.matches()) {
            sink.vector(vector.group(1), fixed.get(key(name).intType().noDefaultValue()));
          } else if (index.matches()) {
            indexes
                .computeIfAbsent(index.group(1), unused -> new TreeMap<>())
                .put(index.group(2), value);
          } else {
            requireKnown(name);
          }
        });
    indexes.forEach((name, own) -> addIndex(sink, name, own, fixed));
    return sink.storageOptions(storage);
  }

  private static void addStorageOption(Map<String, String> storage, String name, String value) {
    String option = name.substring((name.startsWith(SECRET) ? SECRET : STORAGE).length());
    boolean secret = SECRET_NAME.matcher(name).matches() || URL_WITH_SECRET.matcher(value).find();
    if (secret && !GlobalConfiguration.isSensitive(name)) {
      throw new InvalidInputException(
          "Flink would show the value of option '"
              + name
              + "' in its errors and logs; name it '"
              + SECRET
              + option
              + "'");
    }
    if (storage.put(option, value) != null) {
      throw new InvalidInputException("storage option '" + option + "' is given twice");
    }
  }

  private static void addIndex(
      LanceSink sink, String name, Map<String, String> own, Configuration all) {
    String prefix = "index." + name + ".";
    String column = own.remove("column");
    String type = own.remove("type");
    if (column == null || type == null) {
      throw missing(prefix + (column == null ? "column" : "type"));
    }
    own.remove("min-rows");
    long minRows = all.get(key(prefix + "min-rows").longType().defaultValue(1L));
    sink.index(IndexConfig.of(name, column, type).options(own), minRows);
  }

  private static void requireKnown(String name) {
    boolean known =
        name.equals(CONNECTOR.key())
            || name.equals(PATH.key())
            || OPTIONAL.stream().anyMatch(option -> option.key().equals(name));
    if (!known) {
      throw new InvalidInputException(
          "unknown option '"
              + name
              + "'; the options are path, index.<name>.<option>, vector.<column>.dimension,"
              + " storage.<option>, storage.secret.<option>, "
              + OPTIONAL.stream()
                  .map(ConfigOption::key)
                  .sorted()
                  .collect(Collectors.joining(", ")));
    }
  }

  private static InvalidInputException missing(String name) {
    return new InvalidInputException("option '" + name + "' is missing");
  }
}
