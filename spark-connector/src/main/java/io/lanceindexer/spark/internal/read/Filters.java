package io.lanceindexer.spark.internal.read;

import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/** The filters that a scan has been given, as JSON. */
final class Filters {
  static final Filters NONE = new Filters(List.of(), List.of(), List.of());

  private final List<String> exact;
  private final List<String> shown;
  private final List<String> hints;

  private Filters(List<String> exact, List<String> shown, List<String> hints) {
    this.exact = exact;
    this.shown = shown;
    this.hints = hints;
  }

  /** Those that Lance applies in Spark's place. */
  List<String> exact() {
    return exact;
  }

  /** Those that Spark applies, and by which an index may leave rows out. */
  List<String> hints() {
    return hints;
  }

  /**
   * Adds some filters, each as a hint unless Lance can apply it.
   *
   * @param json gives nothing for one that has no such form
   * @param applied gets those that Lance will apply
   */
  <T> Filters with(
      PinnedTable table, List<T> offered, Function<T, Optional<String>> json, List<T> applied) {
    List<T> translated = new ArrayList<>();
    // The limits are on all filters together.
    List<String> all = new ArrayList<>(exact);
    for (T filter : offered) {
      Optional<String> translation = json.apply(filter);
      if (translation.isPresent()) {
        translated.add(filter);
        all.add(translation.get());
      }
    }
    if (translated.isEmpty()) {
      return this;
    }
    List<Boolean> accepted = table.canPush(all);
    Filters more =
        new Filters(new ArrayList<>(exact), new ArrayList<>(shown), new ArrayList<>(hints));
    for (int i = exact.size(); i < all.size(); i++) {
      if (accepted.get(i)) {
        T filter = translated.get(i - exact.size());
        applied.add(filter);
        more.exact.add(all.get(i));
        more.shown.add(filter.toString());
      } else {
        more.hints.add(all.get(i));
      }
    }
    return more;
  }

  /** The exact ones, as Spark writes them. */
  @Override
  public String toString() {
    return shown.toString();
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Filters
        && exact.equals(((Filters) other).exact)
        && hints.equals(((Filters) other).hints);
  }

  @Override
  public int hashCode() {
    return Objects.hash(exact, hints);
  }
}
