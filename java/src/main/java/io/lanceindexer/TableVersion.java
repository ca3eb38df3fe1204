package io.lanceindexer;

import java.io.Serializable;
import java.time.Instant;
import java.time.OffsetDateTime;
import java.time.format.DateTimeParseException;
import java.util.Map;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** Which version of a table to read: one given by its number, by a tag or by a time. */
public final class TableVersion implements Serializable {
  private static final long serialVersionUID = 1L;

  private final String kind;
  private final Serializable value;

  private TableVersion(String kind, Serializable value) {
    this.kind = kind;
    this.value = value;
  }

  /** The version with this number. The first is 1. */
  public static TableVersion number(long number) {
    if (number < 1) {
      throw new InvalidInputException("versions are numbered from 1, so there is no " + number);
    }
    return new TableVersion("number", number);
  }

  /** The version that a tag names when a call starts. */
  public static TableVersion tag(String name) {
    return new TableVersion("tag", Objects.requireNonNull(name, "name"));
  }

  /** The version that was the latest at a time. */
  public static TableVersion time(Instant time) {
    return new TableVersion("time", time.toString());
  }

  /** Digits are a number, text such as {@code 2026-05-01T12:00:00Z} a time, and the rest a tag. */
  public static TableVersion parse(String text) {
    try {
      if (text.matches("-?\\d+")) {
        return number(Long.parseLong(text));
      }
      // No tag has a colon.
      return text.contains(":") ? time(OffsetDateTime.parse(text).toInstant()) : tag(text);
    } catch (NumberFormatException | DateTimeParseException e) {
      throw new InvalidInputException(
          "'" + text + "' is no version number, tag, or time such as 2026-05-01T12:00:00Z");
    }
  }

  Map<String, Object> toJson() {
    return Map.of(kind, value);
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof TableVersion && toJson().equals(((TableVersion) other).toJson());
  }

  @Override
  public int hashCode() {
    return toJson().hashCode();
  }

  /** The number, the tag or the time. */
  @Override
  public String toString() {
    return value.toString();
  }
}
