package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonWriter;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * A search of one index, of several full-text indexes, or of those and a vector index. Immutable:
 * each setter returns a copy.
 */
public final class Search implements Serializable {
  private static final long serialVersionUID = 1L;
  private static final int DEFAULT_LIMIT = 10;

  private final String index;
  private final Object query;
  private int limit = DEFAULT_LIMIT;
  private @Nullable List<String> select;
  private @Nullable String filter;
  private List<List<String>> options = List.of();
  private int offset;
  private List<String> alsoIn = List.of();
  private @Nullable Map<String, Object> andVector;

  private Search(String index, Object query) {
    this.index = Objects.requireNonNull(index, "index");
    this.query = query;
  }

  /** The rows that best match any of some words. No character in them has a special meaning. */
  public static Search text(String index, String words) {
    return new Search(index, Map.of("text", words));
  }

  /** A match, phrase, boolean or boost query, such as {@code {"phrase": {"terms": "red fox"}}}. */
  public static Search structured(String index, String json) {
    return new Search(index, Map.of("structured", json));
  }

  /** The rows that best match a query. */
  public static Search structured(String index, TextQuery query) {
    return structured(index, query.toString());
  }

  /** The rows nearest to a vector. */
  public static Search vector(String index, double[] vector) {
    return new Search(index, Map.of("vector", finite(vector)));
  }

  /** The rows nearest to a vector. */
  public static Search vector(String index, float[] vector) {
    return vector(index, doubles(vector));
  }

  /** The rows nearest to a vector. */
  public static Search vector(String index, List<? extends Number> vector) {
    return vector(index, doubles(vector));
  }

  /** The rows nearest to each query given to {@link DistributedIndexBuilder#joinNeighbours}. */
  public static Search neighbours(String index) {
    return new Search(index, "neighbours");
  }

  /**
   * Puts a text or structured query to more full-text indexes. A row gets the best of its scores,
   * each times its index's number in the option {@code boosts}.
   */
  public Search alsoIn(List<String> indexes) {
    Search copy = copy();
    copy.alsoIn = new ArrayList<>(alsoIn);
    copy.alsoIn.addAll(List.copyOf(indexes));
    return copy;
  }

  /** As {@link #alsoIn(List)}. */
  public Search alsoIn(String... indexes) {
    return alsoIn(List.of(indexes));
  }

  /**
   * Makes a text or structured search hybrid: its best rows are fused with those nearest to a
   * vector, as the option {@code fusion} says.
   */
  public Search andVector(String vectorIndex, double[] vector) {
    Search copy = copy();
    copy.andVector = Map.of("index", vectorIndex, "vector", finite(vector));
    return copy;
  }

  /** As {@link #andVector(String, double[])}. */
  public Search andVector(String vectorIndex, float[] vector) {
    return andVector(vectorIndex, doubles(vector));
  }

  /** As {@link #andVector(String, double[])}. */
  public Search andVector(String vectorIndex, List<? extends Number> vector) {
    return andVector(vectorIndex, doubles(vector));
  }

  /** The name of the first index. */
  public String index() {
    return index;
  }

  /** Sets how many rows to return. The default is 10. */
  public Search limit(int rows) {
    if (rows < 1) {
      throw new InvalidInputException("a search's limit must be at least 1, not " + rows);
    }
    Search copy = copy();
    copy.limit = rows;
    return copy;
  }

  /** How many rows to return. */
  public int limit() {
    return limit;
  }

  /** Sets how many of the best rows to pass over. The default is none. */
  public Search offset(int rows) {
    if (rows < 0) {
      throw new InvalidInputException("a search's offset must be at least 0, not " + rows);
    }
    Search copy = copy();
    copy.offset = rows;
    return copy;
  }

  /** Sets the columns to return, among which {@code _rowid} may be. The default is all. */
  public Search select(List<String> columns) {
    Search copy = copy();
    copy.select = List.copyOf(columns);
    return copy;
  }

  /** As {@link #select(List)}. */
  public Search select(String... columns) {
    return select(List.of(columns));
  }

  /** Searches only the rows that pass a filter in Lance's SQL. */
  public Search filter(String sql) {
    Search copy = copy();
    copy.filter = Objects.requireNonNull(sql, "sql");
    return copy;
  }

  /** Adds an option such as {@code mode} or {@code nprobes}. Names take any letter case. */
  public Search option(String name, Object value) {
    Search copy = copy();
    copy.options = new ArrayList<>(options);
    copy.options.add(List.of(name, value.toString()));
    return copy;
  }

  String toJson() {
    JsonObject fields = new JsonObject();
    fields.put("index", index);
    fields.put("query", query);
    fields.put("limit", limit);
    fields.put("select", select);
    fields.put("filter", filter);
    fields.put("options", options);
    if (offset > 0) {
      fields.put("offset", offset);
    }
    if (!alsoIn.isEmpty()) {
      fields.put("also_in", alsoIn);
    }
    if (andVector != null) {
      fields.put("and_vector", andVector);
    }
    return JsonWriter.string(fields);
  }

  @Override
  public String toString() {
    return toJson();
  }

  private Search copy() {
    Search copy = new Search(index, query);
    copy.limit = limit;
    copy.select = select;
    copy.filter = filter;
    copy.options = options;
    copy.offset = offset;
    copy.alsoIn = alsoIn;
    copy.andVector = andVector;
    return copy;
  }

  private static double[] finite(double[] vector) {
    if (!Arrays.stream(vector).allMatch(Double::isFinite)) {
      throw new InvalidInputException("a query vector must hold only finite numbers");
    }
    return vector.clone();
  }

  private static double[] doubles(float[] vector) {
    return IntStream.range(0, vector.length).mapToDouble(at -> vector[at]).toArray();
  }

  private static double[] doubles(List<? extends Number> vector) {
    return vector.stream().mapToDouble(Number::doubleValue).toArray();
  }
}
