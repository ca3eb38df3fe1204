package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import io.lanceindexer.internal.jni.Json;
import java.util.List;

/** Whether an index answers as its table does. */
public final class Verdict extends Report {
  private static final long serialVersionUID = 1L;

  Verdict(JsonObject fields) {
    super(fields);
  }

  /** Reads what {@link #toJson} gave. */
  public static Verdict fromJson(String json) {
    return new Verdict(Json.parse(json));
  }

  /** The index's name. */
  public String name() {
    return fields.getString("name");
  }

  /** The version of the table that was checked. */
  public long version() {
    return fields.getLong("version");
  }

  /** Whether no fault was found. */
  public boolean isRight() {
    return faults().isEmpty();
  }

  /** The first faults that were found. */
  public List<String> faults() {
    return Json.strings(fields, "faults");
  }

  /** What was checked, and figures such as recall. */
  public List<String> notes() {
    return Json.strings(fields, "notes");
  }
}
