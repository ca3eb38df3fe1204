package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import java.io.Serializable;
import java.time.Instant;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * What a catalog says of a table: where it is, and the storage options that open it. Immutable.
 *
 * <p>It holds any keys that the catalog vended, but none of the catalog's own credentials.
 */
public final class TableLocation implements Serializable {
  private static final long serialVersionUID = 1L;
  private static final String EXPIRY = "expires_at_millis";

  private final String uri;
  private final Map<String, String> storageOptions;
  private final boolean managed;

  private TableLocation(String uri, Map<String, String> storageOptions, boolean managed) {
    this.uri = Objects.requireNonNull(uri, "uri");
    this.storageOptions = Map.copyOf(storageOptions);
    this.managed = managed;
    if (!storageOptions.getOrDefault(EXPIRY, "0").matches("\\d{1,18}")) {
      throw new InvalidInputException(EXPIRY + " must be a number of milliseconds since 1970");
    }
  }

  /**
   * A table at an absolute path or a URI. If the options have {@code expires_at_millis}, they are
   * asked for again before then.
   */
  public static TableLocation of(String uri, Map<String, String> storageOptions) {
    return new TableLocation(uri, storageOptions, false);
  }

  static TableLocation fromJson(JsonObject json) {
    Map<String, String> options = new HashMap<>();
    json.getObject("storage_options").forEach((name, value) -> options.put(name, (String) value));
    return new TableLocation(json.getString("uri"), options, json.getBoolean("managed"));
  }

  /** The table's absolute path, or its URI. */
  public String uri() {
    return uri;
  }

  /** Lance's storage options, as the catalog gave them. */
  public Map<String, String> storageOptions() {
    return storageOptions;
  }

  /** When the keys among the options expire, if they do. */
  public Optional<Instant> expiresAt() {
    return Optional.ofNullable(storageOptions.get(EXPIRY))
        .map(millis -> Instant.ofEpochMilli(Long.parseLong(millis)));
  }

  /** Whether the catalog manages the table's versions, so that every commit goes through it. */
  public boolean isManaged() {
    return managed;
  }

  Map<String, Object> toJson() {
    return Map.of("uri", uri, "storage_options", storageOptions, "managed", managed);
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof TableLocation && toJson().equals(((TableLocation) other).toJson());
  }

  @Override
  public int hashCode() {
    return toJson().hashCode();
  }

  /** The URI alone. */
  @Override
  public String toString() {
    return uri;
  }
}
