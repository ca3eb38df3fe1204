package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import java.util.UUID;

/** One segment of an index. */
public final class SegmentInfo extends Report {
  private static final long serialVersionUID = 1L;

  SegmentInfo(JsonObject fields) {
    super(fields);
  }

  /** The segment's UUID. */
  public UUID uuid() {
    return UUID.fromString(fields.getString("uuid"));
  }

  /** How many fragments it covers. */
  public int fragments() {
    return fields.getInt("fragments");
  }

  /** How many rows it covers. */
  public long rows() {
    return fields.getLong("rows");
  }

  /** The size of its files. */
  public long sizeBytes() {
    return fields.getLong("size_bytes");
  }
}
