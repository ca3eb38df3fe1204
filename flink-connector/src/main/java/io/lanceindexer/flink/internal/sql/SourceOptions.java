package io.lanceindexer.flink.internal.sql;

import static org.apache.flink.configuration.ConfigOptions.key;
import static org.apache.flink.table.factories.FactoryUtil.SOURCE_PARALLELISM;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.TableVersion;
import java.time.Duration;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.MemorySize;

/** Reads the options of scans, lookup joins and searches. A search's own pass through unread. */
final class SourceOptions {
  static final ConfigOption<String> VERSION = key("read.version").stringType().noDefaultValue();
  private static final ConfigOption<Duration> MAX_STALENESS =
      key("read.max-staleness").durationType().defaultValue(Duration.ofSeconds(10));
  private static final ConfigOption<MemorySize> INDEX_CACHE =
      key("read.index-cache").memoryType().noDefaultValue();

  static final Set<ConfigOption<?>> FIXED =
      Set.of(VERSION, MAX_STALENESS, INDEX_CACHE, SOURCE_PARALLELISM);

  private static final String SEARCH = "search.";

  final TableSettings table;
  final Duration maxStaleness;
  final Optional<Integer> parallelism;

  SourceOptions(TableSettings given, Map<String, String> options) {
    SinkOptions.requireKnown(options);
    Configuration fixed = Configuration.fromMap(options);
    TableSettings cached =
        fixed
            .getOptional(INDEX_CACHE)
            .map(MemorySize::getBytes)
            .map(given::indexCacheSize)
            .orElse(given);
    table = fixed.getOptional(VERSION).map(TableVersion::parse).map(cached::at).orElse(cached);
    maxStaleness = fixed.get(MAX_STALENESS);
    parallelism = fixed.getOptional(SOURCE_PARALLELISM);
    if (parallelism.orElse(1) < 1) {
      throw new InvalidInputException(
          "option '" + SOURCE_PARALLELISM.key() + "' must be at least 1, not " + parallelism.get());
    }
  }

  /** Whether an option is one that this class reads. */
  static boolean has(String name) {
    return name.startsWith(SEARCH) || FIXED.stream().anyMatch(option -> option.key().equals(name));
  }

  /** The options of a search among {@code options}, by their own names. */
  static Map<String, String> ofSearch(Map<String, String> options) {
    Map<String, String> own = new TreeMap<>();
    options.forEach(
        (name, value) -> {
          if (name.startsWith(SEARCH)) {
            own.put(name.substring(SEARCH.length()), value);
          }
        });
    return own;
  }
}
