package io.lanceindexer.spark;

import io.lanceindexer.IndexConfig;
import io.lanceindexer.InvalidInputException;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.UUID;
import org.apache.spark.sql.connector.catalog.index.SupportsIndex;

/** Reads a new index as SQL describes it, where all but the name and the column is an option. */
final class IndexDefinition {
  private IndexDefinition() {}

  static IndexConfig of(String name, String column, List<Map.Entry<String, String>> options) {
    String type =
        options.stream()
            .filter(option -> option.getKey().equals(SupportsIndex.PROP_TYPE))
            .map(Map.Entry::getValue)
            .findFirst()
            .orElseThrow(
                () ->
                    refusal(
                        name,
                        "name its type, as in CREATE INDEX name ON table USING type (column)"));
    IndexConfig config = IndexConfig.of(name, column, type);
    for (Map.Entry<String, String> option : options) {
      try {
        config = with(config, option.getKey(), option.getValue());
      } catch (IllegalArgumentException e) {
        throw refusal(name, "option " + option.getKey() + " cannot be '" + option.getValue() + "'");
      }
    }
    return config;
  }

  private static IndexConfig with(IndexConfig config, String option, String value) {
    if (option.equals(SupportsIndex.PROP_TYPE)) {
      return config;
    }
    switch (option.toLowerCase(Locale.ROOT)) {
      case "replace":
        return config.replace(flag(value));
      case "train":
        return config.train(flag(value));
      case "index_uuid":
        return config.indexUuid(UUID.fromString(value));
      default:
        return config.option(option, value);
    }
  }

  private static boolean flag(String value) {
    if (!value.equalsIgnoreCase("true") && !value.equalsIgnoreCase("false")) {
      throw new IllegalArgumentException(value);
    }
    return Boolean.parseBoolean(value);
  }

  static InvalidInputException refusal(String index, String reason) {
    return new InvalidInputException("index " + index + ": " + reason);
  }
}
