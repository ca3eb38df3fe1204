package io.lanceindexer.spark.internal.table;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.TableSettings;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import org.apache.spark.network.util.JavaUtils;
import org.apache.spark.sql.SparkSession;
import scala.Tuple2;
import scala.collection.Iterator;

/**
 * Reads {@code spark.sql.catalog.<name>.*} from the session. Spark hands a catalog its options only
 * once, which would leave it with keys that have since been rotated.
 */
public final class CatalogOptions {
  private CatalogOptions() {}

  static TableSettings applyTo(TableSettings defaults, SparkSession spark, String catalog) {
    String setting = "spark.sql.catalog." + catalog;
    if (!spark.conf().getOption(setting).isDefined()) {
      throw new InvalidInputException("there is no catalog " + catalog + ": set " + setting);
    }
    TableSettings settings = defaults;
    for (Map.Entry<String, String> entry : settingsOf(spark).entrySet()) {
      if (entry.getKey().startsWith(setting + ".")) {
        String option = entry.getKey().substring(setting.length() + 1);
        settings = apply(settings, setting, option, entry.getValue());
      }
    }
    return settings;
  }

  /** All of the session's settings. */
  public static Map<String, String> settingsOf(SparkSession spark) {
    Map<String, String> settings = new HashMap<>();
    for (Iterator<Tuple2<String, String>> all = spark.conf().getAll().iterator(); all.hasNext(); ) {
      Tuple2<String, String> setting = all.next();
      settings.put(setting._1(), setting._2());
    }
    return settings;
  }

  private static TableSettings apply(
      TableSettings settings, String setting, String option, String value) {
    String name = option.toLowerCase(Locale.ROOT);
    // The two differ for Spark alone, which hides the value of any setting with "secret" in its
    // name.
    if (name.startsWith("storage.") || name.startsWith("secret.")) {
      Map<String, String> storage = new HashMap<>(settings.storageOptions());
      storage.put(option.substring(option.indexOf('.') + 1), value);
      return settings.storageOptions(storage);
    }
    try {
      switch (name) {
        case "workers":
          return settings.workers(Integer.parseInt(value.trim()));
        case "task_memory_budget":
          return settings.taskMemoryBudget(JavaUtils.byteStringAsBytes(value));
        case "index_cache_size":
          return settings.indexCacheSize(JavaUtils.byteStringAsBytes(value));
        default:
          throw new InvalidInputException(
              "the options are workers, task_memory_budget, index_cache_size, storage.<name> and"
                  + " secret.<name>");
      }
    } catch (NumberFormatException | InvalidInputException e) {
      throw new InvalidInputException(
          "cannot use " + setting + "." + option + ": " + e.getMessage());
    }
  }
}
