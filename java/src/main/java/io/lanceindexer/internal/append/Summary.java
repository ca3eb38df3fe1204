package io.lanceindexer.internal.append;

import com.grack.nanojson.JsonObject;
import java.util.Map;
import java.util.TreeMap;

/** A table's latest version. */
public final class Summary {
  public final long version;
  public final long rows;
  public final int fragments;
  public final Map<String, String> metadata = new TreeMap<>();

  Summary(JsonObject json) {
    version = json.getLong("version");
    rows = json.getLong("rows");
    fragments = json.getInt("fragments");
    json.getObject("metadata").forEach((key, value) -> metadata.put(key, value.toString()));
  }
}
