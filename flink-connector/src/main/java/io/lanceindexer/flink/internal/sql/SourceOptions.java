package io.lanceindexer.flink.internal.sql;

import static org.apache.flink.configuration.ConfigOptions.key;
import static org.apache.flink.table.factories.FactoryUtil.SOURCE_PARALLELISM;

import java.time.Duration;
import java.util.Set;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.MemorySize;

/** Reads the options of scans, lookup joins and searches. A search's own pass through unread. */
final class SourceOptions {
  static final ConfigOption<String> VERSION = key("read.version").stringType().noDefaultValue();
  private static final ConfigOption<Duration> MAX_STALENESS =
      key("read.max-staleness").durationType().defaultValue(Duration.ofSeconds(10));
  private static final ConfigOption<Integer> BATCH_SIZE =
      key("read.batch-size").intType().defaultValue(4096);
  private static final ConfigOption<MemorySize> INDEX_CACHE =
      key("read.index-cache").memoryType().defaultValue(MemorySize.ofMebiBytes(256));

  static final Set<ConfigOption<?>> FIXED =
      Set.of(VERSION, MAX_STALENESS, BATCH_SIZE, INDEX_CACHE, SOURCE_PARALLELISM);

  private static final String SEARCH = "search.";

  private SourceOptions() {}

  /** Whether an option is one that this class reads. */
  static boolean has(String name) {
    return name.startsWith(SEARCH) || FIXED.stream().anyMatch(option -> option.key().equals(name));
  }
}
