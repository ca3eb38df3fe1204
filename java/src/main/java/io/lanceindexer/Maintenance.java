package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonWriter;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * A request to compact a table, bring all its indexes up to date, and clean it. Immutable: each
 * setter returns a copy.
 */
public final class Maintenance implements Serializable {
  private static final long serialVersionUID = 1L;

  /** Pairs of name and value. A list, so that the job sees an option that is given twice. */
  private final List<List<String>> options;

  private final boolean dryRun;
  private final @Nullable List<String> indexes;

  private Maintenance(List<List<String>> options, boolean dryRun, @Nullable List<String> indexes) {
    this.options = options;
    this.dryRun = dryRun;
    this.indexes = indexes;
  }

  /** Compacts, keeps every index, and removes no version. */
  public static Maintenance defaults() {
    return new Maintenance(List.of(), /* dryRun= */ false, null);
  }

  /** Adds an option such as {@code keep_versions}. Names take any letter case. */
  public Maintenance option(String name, Object value) {
    return options(Map.of(name, value));
  }

  /** Adds several options. */
  public Maintenance options(Map<String, ?> added) {
    List<List<String>> pairs = new ArrayList<>(options);
    added.forEach((name, value) -> pairs.add(List.of(name, value.toString())));
    return new Maintenance(pairs, dryRun, indexes);
  }

  /** With {@code true}, changes nothing and reports what would be done. */
  public Maintenance dryRun(boolean dryRun) {
    return new Maintenance(options, dryRun, indexes);
  }

  /** Whether it only reports. */
  public boolean dryRun() {
    return dryRun;
  }

  /** Keeps only these indexes, and leaves alone the fragments under any other. */
  public Maintenance indexes(List<String> names) {
    return new Maintenance(options, dryRun, List.copyOf(names));
  }

  @Override
  public String toString() {
    JsonObject fields = new JsonObject();
    fields.put("options", options);
    fields.put("dry_run", dryRun);
    fields.put("indexes", indexes);
    return JsonWriter.string(fields);
  }
}
