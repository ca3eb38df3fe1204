package io.lanceindexer.flink.internal.storage;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Namespace;
import io.lanceindexer.NotFoundException;
import io.lanceindexer.TableLocation;
import io.lanceindexer.TableSettings;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.flink.configuration.ReadableConfig;

/**
 * Makes Lance reach a store as Flink's own file systems would: as the same identity, and with the
 * same protection. A setting that Lance cannot follow is refused, unless storage options replace
 * it.
 */
public final class FileSystemSettings {
  private static final String DIRECTORY = "dir";
  private static final Pattern LOCATION =
      Pattern.compile("(?i)(s3[an]?|gs|az|abfss?)://(?:([^/@]*)@)?([^/]+).*");

  private FileSystemSettings() {}

  /**
   * Adds what {@code flink} says about the table's store to its storage options.
   *
   * @throws InvalidInputException if Lance cannot follow a setting
   */
  public static TableSettings apply(TableSettings table, ReadableConfig flink) {
    Map<String, String> options = translate(table, flink);
    options.putAll(table.storageOptions());
    return table.storageOptions(options);
  }

  /** Adds what {@code flink} says about the store of a {@code dir} namespace. */
  public static Namespace apply(Namespace namespace, ReadableConfig flink) {
    return namespace.implementation().equals(DIRECTORY)
        ? namespace.storageOptions(translate(rootOf(namespace, Map.of()), flink))
        : namespace;
  }

  /**
   * Refuses a task manager that has an identity or an encryption which the client, where {@link
   * #apply} ran, did not have.
   */
  public static void requireApplied(TableSettings table, ReadableConfig taskManager) {
    Set<String> lacking = new TreeSet<>(translate(table, taskManager).keySet());
    lacking.removeIf(option -> !Translation.isIdentityOrEncryption(option));
    if (!lacking.isEmpty()) {
      throw new InvalidInputException(
          "the task manager has file system settings for "
              + table
              + " that the client lacks, or could not apply before the table existed; submit again"
              + " with them in the client's configuration, or set the"
              + " storage options "
              + String.join(", ", lacking));
    }
  }

  /** A named table by its place, with the options that its namespace gives for that store. */
  private static TableSettings located(TableSettings table) {
    Namespace namespace = table.namespace().orElse(null);
    if (namespace == null) {
      return table;
    }
    if (namespace.implementation().equals(DIRECTORY)) {
      return rootOf(namespace, table.storageOptions());
    }
    try {
      TableLocation location = namespace.locate(table.name().orElseThrow());
      Map<String, String> given = storageOptionsOf(namespace, table.storageOptions());
      given.putAll(location.storageOptions());
      return TableSettings.of(location.uri()).storageOptions(given);
    } catch (NotFoundException e) {
      return table;
    }
  }

  private static TableSettings rootOf(Namespace directory, Map<String, String> others) {
    return TableSettings.of(directory.options().getOrDefault("root", ""))
        .storageOptions(storageOptionsOf(directory, others));
  }

  private static Map<String, String> storageOptionsOf(
      Namespace namespace, Map<String, String> others) {
    Map<String, String> options = new HashMap<>(others);
    Translation.under(namespace.options(), "storage.")
        .forEach((name, setting) -> options.put(name, setting.getValue()));
    return options;
  }

  private static Map<String, String> translate(TableSettings given, ReadableConfig flink) {
    TableSettings table = located(given);
    Matcher location = LOCATION.matcher(table.uri());
    if (!location.matches()) {
      return new HashMap<>();
    }
    String scheme = location.group(1).toLowerCase(Locale.ROOT);
    Translation translation = new Translation(table);
    if (scheme.startsWith("s3")) {
      new S3Settings(translation, location.group(3)).translate(flink.toMap());
    } else if (scheme.equals("gs")) {
      new GcsSettings(translation).translate(flink.toMap());
    } else {
      new AzureSettings(translation, location.group(2), location.group(3)).translate(flink.toMap());
    }
    return translation.options();
  }
}
