package io.lanceindexer.flink.internal.source;

import java.util.List;
import java.util.Map;

/**
 * A {@code Predicate} of {@code read/predicate.rs} that every row passes which Flink would keep.
 */
final class Condition {
  /** As maps, lists and plain values. */
  final Object json;

  /** Whether it is also true, false and unknown for the same rows as Flink's filter. */
  final boolean exact;

  private Condition(Object json, boolean exact) {
    this.json = json;
    this.exact = exact;
  }

  static Condition of(String kind, Object... operands) {
    return new Condition(
        Map.of(kind, operands.length == 1 ? operands[0] : List.of(operands)), true);
  }

  /** The {@code and} or the {@code or} of one part or more, as a balanced tree. */
  static Condition join(String kind, List<Condition> parts) {
    if (parts.size() == 1) {
      return parts.get(0);
    }
    Condition first = join(kind, parts.subList(0, parts.size() / 2));
    Condition second = join(kind, parts.subList(parts.size() / 2, parts.size()));
    return new Condition(
        Map.of(kind, List.of(first.json, second.json)), first.exact && second.exact);
  }

  /** The same, where it may let more rows pass than Flink does. */
  Condition loose() {
    return new Condition(json, false);
  }
}
