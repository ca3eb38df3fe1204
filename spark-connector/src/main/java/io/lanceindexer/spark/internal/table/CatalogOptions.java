package io.lanceindexer.spark.internal.table;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Namespace;
import io.lanceindexer.TableSettings;
import io.lanceindexer.spark.internal.hadoop.HadoopStorage;
import io.lanceindexer.spark.internal.task.ScalaCollections;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Pattern;
import org.apache.spark.network.util.JavaUtils;
import org.apache.spark.sql.SparkSession;

/**
 * Reads {@code spark.sql.catalog.<name>.*} from the session. Spark hands a catalog its options only
 * once, which would leave it with keys that have since been rotated.
 */
public final class CatalogOptions {
  private static final String PREFIX = "spark.sql.catalog.";
  private static final String HIDDEN_NAMESPACE_OPTION = "secret.namespace.";
  private static final Set<String> RESOURCES =
      Set.of("workers", "task_memory_budget", "index_cache_size");

  private final SparkSession spark;
  private final String setting;
  private final Map<String, String> resources = new HashMap<>();
  private final Map<String, String> storage = new HashMap<>();
  private final Map<String, String> ofNamespace = new HashMap<>();

  public CatalogOptions(SparkSession spark, String catalog) {
    this.spark = spark;
    this.setting = PREFIX + catalog;
    Map<String, String> session = settingsOf(spark);
    if (!session.containsKey(setting)) {
      throw new InvalidInputException("there is no catalog " + catalog + ": set " + setting);
    }
    session.forEach(
        (name, value) -> {
          if (name.startsWith(setting + ".")) {
            add(name.substring(setting.length() + 1), value);
          }
        });
    if (!hasNamespace() && !ofNamespace.isEmpty()) {
      throw refusal(
          ofNamespace.keySet().iterator().next(),
          "the options are workers, task_memory_budget, index_cache_size, storage.<name>,"
              + " secret.<name>, and impl with those of its namespace");
    }
  }

  /** "secret" differs for Spark alone, which hides the value of a setting with that in its name. */
  private void add(String option, String value) {
    String name = option.toLowerCase(Locale.ROOT);
    if (name.startsWith(HIDDEN_NAMESPACE_OPTION)) {
      ofNamespace.put(name.substring(HIDDEN_NAMESPACE_OPTION.length()), value);
    } else if (name.startsWith("storage.") || name.startsWith("secret.")) {
      storage.put(option.substring(option.indexOf('.') + 1), value);
    } else {
      (RESOURCES.contains(name) ? resources : ofNamespace).put(name, value);
    }
  }

  /** All of the session's settings. */
  public static Map<String, String> settingsOf(SparkSession spark) {
    return ScalaCollections.map(spark.conf().getAll());
  }

  /** The class of the session's catalog of this name. */
  static Optional<String> classOf(SparkSession spark, String catalog) {
    return Optional.ofNullable(spark.conf().get(PREFIX + catalog, null));
  }

  static boolean isOurs(String catalogClass) {
    return catalogClass.endsWith(".LanceIndexerCatalog");
  }

  public boolean hasNamespace() {
    return ofNamespace.containsKey("impl");
  }

  /** Empty where tables have only their locations for names. */
  public Optional<Namespace> namespace() {
    Map<String, String> options = new HashMap<>(ofNamespace);
    HadoopStorage root =
        new HadoopStorage(
            options.getOrDefault("root", ""), () -> spark.sessionState().newHadoopConf());
    return Optional.ofNullable(options.remove("impl"))
        .map(impl -> Namespace.of(impl, options).storageOptions(root.complete(storage)));
  }

  /** The namespace's id for what Spark calls by these parts, with lance-spark's two adaptations. */
  public List<String> idOf(List<String> parts) {
    List<String> id = new ArrayList<>();
    String parent = ofNamespace.getOrDefault("parent", "");
    if (!parent.isEmpty()) {
      String delimiter = ofNamespace.getOrDefault("parent_delimiter", ".");
      id.addAll(List.of(parent.split(Pattern.quote(delimiter), -1)));
    }
    boolean isRoot = isSingleLevel() && parts.indexOf("default") == 0;
    id.addAll(parts.subList(isRoot ? 1 : 0, parts.size()));
    return id;
  }

  /** Whether Spark shows the root's tables in a namespace {@code default}. */
  public boolean isSingleLevel() {
    return Boolean.parseBoolean(ofNamespace.get("single_level_ns"));
  }

  TableSettings applyTo(TableSettings defaults) {
    Map<String, String> all = new HashMap<>(defaults.storageOptions());
    all.putAll(storage);
    TableSettings settings = defaults.storageOptions(all);
    for (Map.Entry<String, String> resource : resources.entrySet()) {
      try {
        settings = apply(settings, resource.getKey(), resource.getValue());
      } catch (NumberFormatException | InvalidInputException e) {
        throw refusal(resource.getKey(), String.valueOf(e.getMessage()));
      }
    }
    return settings;
  }

  private static TableSettings apply(TableSettings settings, String resource, String value) {
    switch (resource) {
      case "workers":
        return settings.workers(Integer.parseInt(value.trim()));
      case "task_memory_budget":
        return settings.taskMemoryBudget(JavaUtils.byteStringAsBytes(value));
      default:
        return settings.indexCacheSize(JavaUtils.byteStringAsBytes(value));
    }
  }

  private InvalidInputException refusal(String option, String reason) {
    return new InvalidInputException("cannot use " + setting + "." + option + ": " + reason);
  }
}
