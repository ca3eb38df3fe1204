package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonParser;
import com.grack.nanojson.JsonParserException;
import java.util.List;
import java.util.function.Function;
import java.util.stream.Collectors;

/** Reads the JSON in which the native library answers. */
final class Json {
  private Json() {}

  static JsonObject parse(String text) {
    try {
      return JsonParser.object().from(text);
    } catch (JsonParserException e) {
      throw new InternalException("the native library gave malformed JSON: " + e.getMessage());
    }
  }

  static List<String> strings(JsonObject parent, String field) {
    return list(parent, field, Object::toString);
  }

  static List<Integer> integers(JsonObject parent, String field) {
    return list(parent, field, item -> ((Number) item).intValue());
  }

  static <T> List<T> objects(JsonObject parent, String field, Function<JsonObject, T> read) {
    return list(parent, field, item -> read.apply((JsonObject) item));
  }

  static <T> List<T> list(JsonObject parent, String field, Function<Object, T> read) {
    return parent.getArray(field).stream().map(read).collect(Collectors.toUnmodifiableList());
  }
}
