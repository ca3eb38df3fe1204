package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import java.util.Locale;
import java.util.Optional;

/** What a {@link Maintenance} did to one index. */
public final class MaintainedIndex extends Report {
  private static final long serialVersionUID = 1L;

  MaintainedIndex(JsonObject fields) {
    super(fields);
  }

  /** The index's name. */
  public String name() {
    return fields.getString("name");
  }

  /** The index's type. */
  public String indexType() {
    return fields.getString("index_type");
  }

  /** The state in which it was found. */
  public IndexState state() {
    return IndexState.valueOf(fields.getString("state").toUpperCase(Locale.ROOT));
  }

  /** One of none, refresh, join, rebuild, mend, retrain and skip. */
  public String action() {
    return fields.getString("action");
  }

  /** Why, where the action does not say. */
  public Optional<String> reason() {
    return Optional.ofNullable(fields.getString("reason"));
  }

  /** How many segments were replaced. */
  public int segmentsRemoved() {
    return fields.getInt("segments_removed");
  }

  /** How many segments were written. */
  public int segmentsAdded() {
    return fields.getInt("segments_added");
  }

  /** How many rows those hold. */
  public long rows() {
    return fields.getLong("rows");
  }

  /** Their size. */
  public long bytesWritten() {
    return fields.getLong("bytes_written");
  }
}
