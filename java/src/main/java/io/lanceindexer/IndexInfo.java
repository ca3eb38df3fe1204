package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import io.lanceindexer.internal.jni.Json;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;

/** An index of a table, whoever built it. */
public final class IndexInfo extends Report {
  private static final long serialVersionUID = 1L;

  IndexInfo(JsonObject fields) {
    super(fields);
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

  /** Whether it is current, behind the table, damaged, or beyond this release. */
  public IndexState state() {
    return IndexState.valueOf(fields.getString("state").toUpperCase(Locale.ROOT));
  }

  /** Why it is {@link IndexState#DAMAGED} or {@link IndexState#UNSUPPORTED}. Otherwise empty. */
  public Optional<String> cause() {
    return Optional.ofNullable(fields.getString("cause"));
  }

  /** The index's segments. */
  public List<SegmentInfo> segments() {
    return Json.objects(fields, "segments", SegmentInfo::new);
  }

  /** The size of its files. */
  public long sizeBytes() {
    return fields.getLong("size_bytes");
  }

  /** How many rows it covers. */
  public long indexedRows() {
    return fields.getLong("indexed_rows");
  }

  /** How many rows a refresh would add. */
  public long unindexedRows() {
    return fields.getLong("unindexed_rows");
  }

  /** How many fragments it covers. */
  public int indexedFragments() {
    return fields.getInt("indexed_fragments");
  }

  /** How many fragments a refresh would add. */
  public int unindexedFragments() {
    return fields.getInt("unindexed_fragments");
  }

  /** The options that the index was built with, in the order of their names. */
  public Map<String, String> options() {
    return textsOf("options");
  }
}
