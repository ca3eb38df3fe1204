package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import io.lanceindexer.internal.jni.Json;
import java.util.Map;

/** The search options that a {@link Tuning} chose, and what they measured. */
public final class Tuned extends Report {
  private static final long serialVersionUID = 1L;

  private Tuned(JsonObject fields) {
    super(fields);
  }

  /** Reads what {@link #toJson} gave. */
  public static Tuned fromJson(String json) {
    return new Tuned(Json.parse(json));
  }

  /** The index's name. */
  public String name() {
    return fields.getString("name");
  }

  /** The version of the table that was measured. */
  public long version() {
    return fields.getLong("version");
  }

  /** Whether the options reach the recall. If none do, they are the best that were tried. */
  public boolean reached() {
    return fields.getBoolean("reached");
  }

  /** Options for a {@link Search} of the index. */
  public Map<String, String> options() {
    return textsOf("options");
  }

  /** The share of the true neighbours that a search with those options finds. */
  public double recall() {
    return fields.getDouble("recall");
  }

  /** The limit of the searches. */
  public int limit() {
    return fields.getInt("limit");
  }

  /** The number of queries that were measured. */
  public int queries() {
    return fields.getInt("queries");
  }
}
