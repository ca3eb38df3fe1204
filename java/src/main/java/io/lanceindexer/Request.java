package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonWriter;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** Anything that becomes a {@link Plan}: an {@link IndexConfig} or an {@link Upkeep}. */
public abstract class Request implements Serializable {
  private static final long serialVersionUID = 1L;

  private final String name;

  /** Pairs of name and value. A list, so that the planner sees an option that is given twice. */
  private final List<List<String>> options;

  Request(String name, List<List<String>> options) {
    this.name = name;
    this.options = options;
  }

  /** The index's name. */
  public String name() {
    return name;
  }

  final List<List<String>> optionPairs() {
    return options;
  }

  final List<List<String>> optionPairsWith(Map<String, ?> added) {
    List<List<String>> pairs = new ArrayList<>(options);
    added.forEach((key, value) -> pairs.add(List.of(key, value.toString())));
    return pairs;
  }

  final String toJson(String action, JsonObject fields) {
    fields.put("name", name);
    fields.put("options", options);
    return JsonWriter.string(Map.of(action, fields));
  }

  abstract String toJson();

  @Override
  public String toString() {
    return toJson();
  }
}
