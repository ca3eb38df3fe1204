package io.lanceindexer.internal.append;

import com.grack.nanojson.JsonArray;
import com.grack.nanojson.JsonObject;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** A table's latest version. */
public final class Summary {
  public final long version;
  public final long rows;
  public final int fragments;

  /** The deleted rows that its fragments still hold. */
  public final long deletedRows;

  /** The columns of its primary key, if it has one. */
  public final List<String> key = new ArrayList<>();

  public final Map<String, String> metadata = new TreeMap<>();

  Summary(JsonObject json) {
    version = json.getLong("version");
    rows = json.getLong("rows");
    fragments = json.getInt("fragments");
    deletedRows = json.getLong("deleted_rows");
    json.getArray("key", new JsonArray()).forEach(column -> key.add(column.toString()));
    json.getObject("metadata").forEach((name, value) -> metadata.put(name, value.toString()));
  }
}
