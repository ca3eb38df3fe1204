package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonWriter;
import java.io.Serializable;
import java.util.Map;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/** An answer of the native library, with a typed view of its fields. */
abstract class Report implements Serializable {
  private static final long serialVersionUID = 1L;

  final JsonObject fields;

  Report(JsonObject fields) {
    this.fields = fields;
  }

  /** The members of an object among the fields, each as text. */
  Map<String, String> textsOf(String field) {
    Map<String, String> texts = new TreeMap<>();
    fields.getObject(field).forEach((name, value) -> texts.put(name, value.toString()));
    return texts;
  }

  /** The fields as one line of JSON, as the command line's {@code --json} prints them. */
  public String toJson() {
    return JsonWriter.string(fields);
  }

  @Override
  public String toString() {
    return toJson();
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Report && fields.equals(((Report) other).fields);
  }

  @Override
  public int hashCode() {
    return fields.hashCode();
  }
}
