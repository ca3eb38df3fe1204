package io.lanceindexer.internal.jni;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonParser;
import com.grack.nanojson.JsonParserException;
import com.grack.nanojson.JsonWriter;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Function;
import java.util.stream.Collectors;

/** Reads the JSON in which the native library answers. */
public final class Json {
  private Json() {}

  public static JsonObject parse(String text) {
    try {
      return JsonParser.object().from(text);
    } catch (JsonParserException e) {
      throw new IllegalArgumentException("malformed JSON: " + e.getMessage(), e);
    }
  }

  /** The members of an object: strings as they are, and other values as their JSON. */
  public static Map<String, String> texts(String object) {
    Map<String, String> texts = new TreeMap<>();
    parse(object)
        .forEach(
            (name, value) ->
                texts.put(
                    name, value instanceof String ? (String) value : JsonWriter.string(value)));
    return texts;
  }

  public static List<String> strings(JsonObject parent, String field) {
    return list(parent, field, Object::toString);
  }

  public static List<Integer> integers(JsonObject parent, String field) {
    return list(parent, field, item -> ((Number) item).intValue());
  }

  public static <T> List<T> objects(JsonObject parent, String field, Function<JsonObject, T> read) {
    return list(parent, field, item -> read.apply((JsonObject) item));
  }

  public static <T> List<T> list(JsonObject parent, String field, Function<Object, T> read) {
    return parent.getArray(field).stream().map(read).collect(Collectors.toUnmodifiableList());
  }
}
