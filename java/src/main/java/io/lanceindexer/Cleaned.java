package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import io.lanceindexer.internal.jni.Json;
import java.util.List;

/** What {@link DistributedIndexBuilder#clean} removed, or would remove. */
public final class Cleaned extends Report {
  private static final long serialVersionUID = 1L;

  Cleaned(JsonObject fields) {
    super(fields);
  }

  /** The index names of the abandoned builds. */
  public List<String> builds() {
    return Json.strings(fields, "builds");
  }

  /** How many files they had. */
  public int files() {
    return fields.getInt("files");
  }

  /** The size of those files. */
  public long bytes() {
    return fields.getLong("bytes");
  }
}
