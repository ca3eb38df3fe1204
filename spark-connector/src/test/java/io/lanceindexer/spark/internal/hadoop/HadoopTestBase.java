package io.lanceindexer.spark.internal.hadoop;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.InvalidInputException;
import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;

/**
 * Translates settings on top of Hadoop's defaults. The expected names are those that the
 * object_store crate documents. No store is contacted.
 */
abstract class HadoopTestBase {
  /** Every secret in these tests holds it, and no error may. */
  static final String SECRET = "hush";

  String table;
  Map<String, String> given = Map.of();
  Map<String, String> environment = Map.of();

  HadoopTestBase(String table) {
    this.table = table;
  }

  /** Each text holds pairs such as {@code name=value}, with spaces between them. */
  static Map<String, String> map(String... texts) {
    Map<String, String> pairs = new HashMap<>();
    for (String pair : String.join(" ", texts).trim().split(" +", -1)) {
      if (!pair.isEmpty()) {
        pairs.put(pair.split("=", 2)[0], pair.split("=", 2)[1]);
      }
    }
    return pairs;
  }

  static Configuration hadoop(String... settings) {
    Configuration hadoop = new Configuration();
    map(settings).forEach(hadoop::set);
    return hadoop;
  }

  HadoopStorage storage(String... settings) {
    return new HadoopStorage(table, () -> hadoop(settings));
  }

  Map<String, String> options(String... settings) {
    return storage(settings).complete(given, environment);
  }

  /** The error names the first of the settings. */
  void assertRefused(String... settings) {
    assertThatThrownBy(() -> options(settings))
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContainingAll(settings[0].split("=", 2)[0] + ":", "storage options")
        .hasMessageNotContaining(SECRET);
  }
}
