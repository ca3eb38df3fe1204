package io.lanceindexer;

import com.grack.nanojson.JsonWriter;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;

/**
 * A structured full-text query, for {@link Search#structured(String, TextQuery)}. Immutable: each
 * setter returns a copy. No character in its words has a special meaning.
 *
 * <pre>{@code
 * TextQuery.bool().must(TextQuery.phrase("red fox")).mustNot(TextQuery.match("hen").fuzziness(1))
 * }</pre>
 */
public abstract class TextQuery implements Serializable {
  private static final long serialVersionUID = 1L;

  private final String kind;
  final Map<String, Object> fields;

  private TextQuery(String kind, Map<String, Object> fields) {
    this.kind = kind;
    this.fields = new TreeMap<>(fields);
  }

  /** The rows with any of some words. */
  public static Match match(String words) {
    return new Match(Map.of("terms", words));
  }

  /** The rows with some words in this order. The index needs {@code with_position=true}. */
  public static Phrase phrase(String words) {
    return new Phrase(Map.of("terms", words));
  }

  /** A combination of queries. It needs a {@code must} or a {@code should}. */
  public static Bool bool() {
    return new Bool(Map.of());
  }

  /** The rows of {@code positive}, of which those that also match {@code negative} score less. */
  public static Boost boost(TextQuery positive, TextQuery negative) {
    return new Boost(Map.of("positive", positive.tree(), "negative", negative.tree()));
  }

  /** The JSON that {@link Search#structured(String, String)} and the other drivers take. */
  @Override
  public final String toString() {
    return JsonWriter.string(tree());
  }

  final Map<String, Object> tree() {
    return Map.of(kind, fields);
  }

  final Map<String, Object> with(String name, Object value) {
    Map<String, Object> copy = new TreeMap<>(fields);
    copy.put(name, Objects.requireNonNull(value, name));
    return copy;
  }

  final Map<String, Object> withFactor(String name, double factor) {
    if (!Double.isFinite(factor)) {
      throw new InvalidInputException(name + " must be a finite number, not " + factor);
    }
    return with(name, factor);
  }

  final Map<String, Object> withCount(String name, int count) {
    if (count < 0) {
      throw new InvalidInputException(name + " must not be negative, but is " + count);
    }
    return with(name, count);
  }

  /** A query for words in any order. */
  public static final class Match extends TextQuery {
    private static final long serialVersionUID = 1L;

    private Match(Map<String, Object> fields) {
      super("match", fields);
    }

    /** Requires every word, and not just one. */
    public Match allWords() {
      return new Match(with("operator", "and"));
    }

    /** Multiplies the score. The default is 1. */
    public Match boost(double factor) {
      return new Match(withFactor("boost", factor));
    }

    /** Also finds words that are up to 1 or 2 edits away. The default is 0. */
    public Match fuzziness(int edits) {
      return new Match(withCount("fuzziness", edits));
    }

    /** Allows more edits in longer words. */
    public Match autoFuzziness() {
      return new Match(with("fuzziness", "auto"));
    }

    /** Sets how many words of the index a fuzzy query may stand for. The default is 50. */
    public Match maxExpansions(int words) {
      return new Match(withCount("max_expansions", words));
    }

    /** Sets how many first characters of a fuzzy word must be as given. The default is 0. */
    public Match prefixLength(int characters) {
      return new Match(withCount("prefix_length", characters));
    }
  }

  /** A query for words in order. */
  public static final class Phrase extends TextQuery {
    private static final long serialVersionUID = 1L;

    private Phrase(Map<String, Object> fields) {
      super("phrase", fields);
    }

    /** Sets how many other words may stand between them. The default is 0. */
    public Phrase slop(int words) {
      return new Phrase(withCount("slop", words));
    }
  }

  /** A combination of queries, whose scores add up. */
  public static final class Bool extends TextQuery {
    private static final long serialVersionUID = 1L;

    private Bool(Map<String, Object> fields) {
      super("boolean", fields);
    }

    /** Adds queries that a row must match. */
    public Bool must(TextQuery... queries) {
      return adding("must", queries);
    }

    /** Adds queries that raise a row's score. Without a {@code must}, it has to match one. */
    public Bool should(TextQuery... queries) {
      return adding("should", queries);
    }

    /** Adds queries that a row must not match. */
    public Bool mustNot(TextQuery... queries) {
      return adding("must_not", queries);
    }

    private Bool adding(String name, TextQuery... queries) {
      List<Object> all = new ArrayList<>((List<?>) fields.getOrDefault(name, List.of()));
      for (TextQuery query : queries) {
        all.add(query.tree());
      }
      return new Bool(with(name, all));
    }
  }

  /** A query that demotes some of another's rows. */
  public static final class Boost extends TextQuery {
    private static final long serialVersionUID = 1L;

    private Boost(Map<String, Object> fields) {
      super("boost", fields);
    }

    /** Sets the share of the negative query's score that is taken off. The default is 0.5. */
    public Boost negativeBoost(double factor) {
      return new Boost(withFactor("negative_boost", factor));
    }
  }
}
