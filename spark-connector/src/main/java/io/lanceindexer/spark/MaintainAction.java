package io.lanceindexer.spark;

import io.lanceindexer.Maintained;
import io.lanceindexer.Maintenance;
import java.util.List;
import java.util.Map;

/** The maintenance of a whole table. Immutable: each setter returns a copy. */
public final class MaintainAction {
  private final IndexActions table;
  private final Maintenance request;

  MaintainAction(IndexActions table, Maintenance request) {
    this.table = table;
    this.request = request;
  }

  /** Adds an option such as {@code keep_versions}. Names take any letter case. */
  public MaintainAction option(String name, Object value) {
    return options(Map.of(name, value));
  }

  /** Adds several options. */
  public MaintainAction options(Map<String, ?> options) {
    return new MaintainAction(table, request.options(options));
  }

  /** With {@code true}, changes nothing and reports what would be done. */
  public MaintainAction dryRun(boolean dryRun) {
    return new MaintainAction(table, request.dryRun(dryRun));
  }

  /** Keeps only these indexes, and leaves alone the fragments under any other. */
  public MaintainAction indexes(List<String> names) {
    return new MaintainAction(table, request.indexes(names));
  }

  /** Works on the cluster and commits. It leaves a healthy table as it is. */
  public Maintained execute() {
    return table.execute(request);
  }
}
