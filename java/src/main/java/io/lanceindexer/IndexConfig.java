package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;

/** A new index. Immutable: each setter returns a copy. Planning checks the type and the options. */
public final class IndexConfig extends Request {
  private static final long serialVersionUID = 1L;

  private final Map<String, Object> fields;

  private IndexConfig(String name, List<List<String>> options, Map<String, Object> fields) {
    super(name, options);
    this.fields = Map.copyOf(fields);
  }

  /**
   * An index called {@code name} on {@code column}, of one of Lance's index types. Columns are
   * written as Lance writes them: {@code position.lat}, or {@code `local name`}.
   */
  public static IndexConfig of(String name, String column, String type) {
    return new IndexConfig(
        Objects.requireNonNull(name, "name"),
        List.of(),
        Map.of("column", column, "type", type, "replace", false, "train", true));
  }

  /** Adds an option of the index type or of the build. Names take any letter case. */
  public IndexConfig option(String name, Object value) {
    return options(Map.of(name, value));
  }

  /** Adds several options. */
  public IndexConfig options(Map<String, ?> options) {
    return new IndexConfig(name(), optionPairsWith(options), fields);
  }

  /** Whether to replace an index of the same name. It answers until the new one is committed. */
  public IndexConfig replace(boolean replace) {
    return with("replace", replace);
  }

  /** With {@code false}, commits an empty index that a refresh fills later. */
  public IndexConfig train(boolean train) {
    return with("train", train);
  }

  /** Sets the UUID of the index's one segment. */
  public IndexConfig indexUuid(UUID uuid) {
    return with("uuid", uuid.toString());
  }

  private IndexConfig with(String field, Object value) {
    JsonObject changed = new JsonObject(fields);
    changed.put(field, value);
    return new IndexConfig(name(), optionPairs(), changed);
  }

  @Override
  String toJson() {
    return toJson("create", new JsonObject(fields));
  }
}
