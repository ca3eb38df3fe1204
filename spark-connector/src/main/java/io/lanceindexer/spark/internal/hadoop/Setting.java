package io.lanceindexer.spark.internal.hadoop;

import io.lanceindexer.InvalidInputException;
import java.util.Optional;

/** One of Hadoop's settings, under the name by which it was found. Its value may be a secret. */
final class Setting {
  private final String name;
  private final String value;

  Setting(String name, String value) {
    this.name = name;
    this.value = value;
  }

  String value() {
    return value;
  }

  boolean is(String expected) {
    return value.equalsIgnoreCase(expected);
  }

  /** Throws the {@link #refusal} of a setting that is present. */
  static void refuse(Optional<Setting> setting, String reason, String replacement) {
    if (setting.isPresent()) {
      throw setting.get().refusal(reason, replacement);
    }
  }

  /**
   * The error for a setting that Lance cannot follow. It never repeats the value.
   *
   * @param replacement the storage options that would take the setting's place
   */
  InvalidInputException refusal(String reason, String replacement) {
    return new InvalidInputException(
        String.format(
            "cannot follow Hadoop's setting %s: %s. Change it, or replace it with storage options:"
                + " %s",
            name, reason, replacement));
  }
}
