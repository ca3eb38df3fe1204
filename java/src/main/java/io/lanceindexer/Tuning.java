package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonWriter;
import java.io.Serializable;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * A request for the cheapest search options with which a vector index reaches a recall. Immutable:
 * each setter returns a copy.
 */
public final class Tuning implements Serializable {
  private static final long serialVersionUID = 1L;

  private final String name;
  private final double recall;
  private final @Nullable Integer limit;
  private final @Nullable Integer queries;

  private Tuning(String name, double recall, @Nullable Integer limit, @Nullable Integer queries) {
    this.name = name;
    this.recall = recall;
    this.limit = limit;
    this.queries = queries;
  }

  /** For an index to find this share of the true neighbours, above 0 and at most 1. */
  public static Tuning of(String name, double recall) {
    if (!Double.isFinite(recall)) {
      throw new InvalidInputException("the recall must be a number such as 0.95, not " + recall);
    }
    return new Tuning(Objects.requireNonNull(name, "name"), recall, null, null);
  }

  /** The index's name. */
  public String name() {
    return name;
  }

  /** The limit of the searches to tune. The default is 10. */
  public Tuning limit(int rows) {
    return new Tuning(name, recall, rows, queries);
  }

  /** How many of the table's vectors to measure with. The default is 200. */
  public Tuning queries(int count) {
    return new Tuning(name, recall, limit, count);
  }

  @Override
  public String toString() {
    JsonObject fields = new JsonObject();
    fields.put("name", name);
    fields.put("recall", recall);
    fields.put("limit", limit);
    fields.put("queries", queries);
    return JsonWriter.string(fields);
  }
}
