package io.lanceindexer.spark.internal.hadoop;

import java.util.Arrays;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.regex.Pattern;

/** The storage options that the user gave, and those that a translation adds beneath them. */
final class StorageOptions {
  private final Pattern affixes;
  private final Map<String, String> givenByBareName = new HashMap<>();
  private final Map<String, String> all;

  /**
   * Lance takes most options both with and without {@code affixes}. Those of another store keep
   * theirs, and so replace nothing: one catalog may serve several stores.
   */
  StorageOptions(Map<String, String> given, Pattern affixes) {
    this.affixes = affixes;
    this.all = new HashMap<>(given);
    given.forEach(
        (name, value) -> {
          if (!value.isBlank()) {
            givenByBareName.put(bare(name), value);
          }
        });
  }

  private String bare(String option) {
    return affixes.matcher(option.toLowerCase(Locale.ROOT)).replaceAll("");
  }

  Optional<String> given(String option) {
    return Optional.ofNullable(givenByBareName.get(bare(option)));
  }

  boolean anyGiven(String... options) {
    return Arrays.stream(options).anyMatch(option -> given(option).isPresent());
  }

  /** Whether a flag was given with one of the values that Lance takes for true. */
  boolean enabled(String option) {
    return given(option).filter(value -> value.matches("(?i)1|true|on|yes|y")).isPresent();
  }

  void add(String option, String value) {
    if (!anyGiven(option)) {
      all.put(option, value);
    }
  }

  void add(String option, Optional<Setting> setting) {
    setting.ifPresent(found -> add(option, found.value()));
  }

  Map<String, String> toMap() {
    return all;
  }
}
