package io.lanceindexer.flink.internal.storage;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.TableSettings;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.regex.Pattern;

/**
 * One store's settings, and the storage options that have been made of them.
 *
 * <p>A setting is known by its key: its name without the file system's prefix, in lower case and
 * with dots for dashes, since Flink's plugins spell one setting in several ways.
 */
final class Translation {
  /** Lance takes most options both with and without a store's prefix. */
  private static final Pattern AFFIXES =
      Pattern.compile("^(aws|google|azure_storage|azure)_|(?<=endpoint)_url(_s3)?$");

  private static final Pattern IDENTITY =
      Pattern.compile(
          "(secret_)?access_key(_id)?|(account|master|sas)_key|(session_|sas_|bearer_)?token"
              + "|client_(id|secret)|federated_token_file|msi_resource_id|object_id|use_azure_cli"
              + "|service_account(_key|_path)?|application_credentials|skip_signature"
              + "|provider_scheme");
  private static final Pattern ENCRYPTION =
      Pattern.compile("server_side_encryption|encryption_key|headers\\.x-(goog|ms)-encryption-.*");

  private final String uri;
  private final Map<String, String> given = new HashMap<>();
  private final Map<String, String> options = new HashMap<>();

  /** Each holds a setting's full name and its value. Those of one bucket or account come first. */
  private final Map<String, Map.Entry<String, String>> specific = new TreeMap<>();

  private final Map<String, Map.Entry<String, String>> general = new TreeMap<>();

  Translation(TableSettings table) {
    uri = table.uri();
    table.storageOptions().forEach((name, value) -> given.put(bare(name), value));
  }

  static boolean isIdentityOrEncryption(String option) {
    return IDENTITY.matcher(bare(option)).matches() || ENCRYPTION.matcher(bare(option)).matches();
  }

  private static String bare(String option) {
    return AFFIXES.matcher(option.toLowerCase(Locale.ROOT)).replaceAll("");
  }

  /** The settings whose names start with a prefix, by the rest. A later prefix wins. */
  static Map<String, Map.Entry<String, String>> under(
      Map<String, String> flink, String... prefixes) {
    Map<String, Map.Entry<String, String>> found = new TreeMap<>();
    for (String prefix : prefixes) {
      flink.forEach(
          (name, value) -> {
            if (name.startsWith(prefix)) {
              found.put(name.substring(prefix.length()), Map.entry(name, value.trim()));
            }
          });
    }
    return found;
  }

  void add(String key, Map.Entry<String, String> setting, boolean isSpecific) {
    (isSpecific ? specific : general).put(key.toLowerCase(Locale.ROOT).replace('-', '.'), setting);
  }

  /** The user's storage option, named without a store's prefix. */
  Optional<String> given(String option) {
    return Optional.ofNullable(given.get(option));
  }

  boolean givesIdentity() {
    return given.keySet().stream().anyMatch(IDENTITY.asMatchPredicate());
  }

  boolean givesEncryption() {
    return given.keySet().stream().anyMatch(ENCRYPTION.asMatchPredicate());
  }

  /** The value of a setting that has these keys. An empty one turns a general setting off. */
  Optional<String> get(String... keys) {
    return find(keys).map(Map.Entry::getValue).filter(value -> !value.isEmpty());
  }

  boolean flag(boolean otherwise, String... keys) {
    return get(keys).map(Boolean::parseBoolean).orElse(otherwise);
  }

  private Optional<Map.Entry<String, String>> find(String... keys) {
    for (Map<String, Map.Entry<String, String>> level : List.of(specific, general)) {
      for (String key : keys) {
        if (level.containsKey(key)) {
          return Optional.of(level.get(key));
        }
      }
    }
    return Optional.empty();
  }

  /** Sets an option, unless the user gave it under any of its names. */
  void put(String option, String value) {
    if (!given.containsKey(bare(option))) {
      options.put(option, value);
    }
  }

  void copy(String option, String... keys) {
    get(keys).ifPresent(value -> put(option, value));
  }

  /** Refuses the first setting that is turned on and whose key matches. */
  void refuseAny(String keyPattern, String remedy) {
    for (Map<String, Map.Entry<String, String>> level : List.of(specific, general)) {
      for (String key : level.keySet()) {
        if (key.matches(keyPattern) && !get(key).orElse("false").equalsIgnoreCase("false")) {
          throw refusal(remedy, key);
        }
      }
    }
  }

  /** It names the setting, and never its value. */
  InvalidInputException refusal(String remedy, String... keys) {
    String name = find(keys).map(Map.Entry::getKey).orElse(keys[0]);
    return new InvalidInputException(
        "Lance cannot follow Flink's setting " + name + " for " + uri + "; " + remedy);
  }

  Map<String, String> options() {
    return options;
  }
}
