package io.lanceindexer.internal.append;

import com.grack.nanojson.JsonObject;
import io.lanceindexer.internal.jni.Json;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** What a table asks of the values of one field, besides the type that the job gives them. */
public final class Limits {
  /** Why the table cannot hold a null here, although the job's type may have one. */
  public final @Nullable String noNulls;

  /** The number of elements or bytes that a value must have, or -1. */
  public final int length;

  /** The greatest magnitude of a time, in the job's unit, or -1. */
  public final long magnitude;

  /** Whether a value must pass {@link AppendTable#jsonFault}. */
  public final boolean json;

  /** Those of a struct's members, a list's element, or a map's key and value. */
  public final List<Limits> children;

  Limits(JsonObject limits) {
    noNulls = limits.getString("no_nulls");
    length = limits.getInt("length", -1);
    magnitude = limits.getLong("magnitude", -1);
    json = limits.getBoolean("json");
    children = Json.objects(limits, "children", Limits::new);
  }
}
