package io.lanceindexer.flink.internal.storage;

import io.lanceindexer.InvalidInputException;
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
              + table.uri()
              + " that the client lacks; add them to the client's configuration, or set the"
              + " storage options "
              + String.join(", ", lacking));
    }
  }

  private static Map<String, String> translate(TableSettings table, ReadableConfig flink) {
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
