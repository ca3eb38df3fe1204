package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import io.lanceindexer.internal.jni.Json;
import java.util.List;
import java.util.UUID;

/** What a commit did. */
public final class Committed extends Report {
  private static final long serialVersionUID = 1L;

  Committed(JsonObject fields) {
    super(fields);
  }

  /** Reads what {@link #toJson} gave. */
  public static Committed fromJson(String json) {
    return new Committed(Json.parse(json));
  }

  /** Reads the report of a job on several indexes. */
  public static List<Committed> allFromJson(String json) {
    return Json.objects(Json.parse(json), "indexes", Committed::new);
  }

  /** The index's name. */
  public String name() {
    return fields.getString("name");
  }

  /** The indexed column. */
  public String column() {
    return fields.getString("column");
  }

  /** The index's type. */
  public String indexType() {
    return fields.getString("index_type");
  }

  /** The version of the table that has the index. */
  public long version() {
    return fields.getLong("version");
  }

  /** False if there was nothing to do, or these results were committed before. */
  public boolean changed() {
    return fields.getBoolean("changed");
  }

  /** The segments that this build wrote. */
  public List<UUID> segments() {
    return Json.list(fields, "segments", uuid -> UUID.fromString(uuid.toString()));
  }

  /** How many older segments they replaced. */
  public int replacedSegments() {
    return fields.getInt("replaced_segments");
  }

  /** How many fragments this build indexed. */
  public int fragments() {
    return fields.getInt("fragments");
  }

  /** How many rows this build indexed. */
  public long rows() {
    return fields.getLong("rows");
  }

  /** The size of what this build wrote. */
  public long sizeBytes() {
    return fields.getLong("size_bytes");
  }
}
