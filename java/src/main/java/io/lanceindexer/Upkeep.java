package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** Work on an index that exists, whoever built it. Immutable: each setter returns a copy. */
public final class Upkeep extends Request {
  private static final long serialVersionUID = 1L;

  private final String action;

  private Upkeep(String action, String name, List<List<String>> options) {
    super(Objects.requireNonNull(name, "name"), options);
    this.action = action;
  }

  /** Indexes the uncovered fragments, and rebuilds segments that hold superseded rows. */
  public static Upkeep refresh(String name) {
    return new Upkeep("refresh", name, List.of());
  }

  /**
   * Refreshes, and joins segments of about the same size. With the option {@code retrain}, rebuilds
   * the whole index with a new model.
   */
  public static Upkeep optimize(String name) {
    return new Upkeep("optimize", name, List.of());
  }

  /** Adds an option of the build. Names take any letter case. */
  public Upkeep option(String name, Object value) {
    return options(Map.of(name, value));
  }

  /** Adds several options. */
  public Upkeep options(Map<String, ?> options) {
    return new Upkeep(action, name(), optionPairsWith(options));
  }

  @Override
  String toJson() {
    return toJson(action, new JsonObject());
  }
}
