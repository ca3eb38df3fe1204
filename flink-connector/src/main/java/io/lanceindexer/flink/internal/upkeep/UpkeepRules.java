package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.Maintenance;
import java.io.Serializable;
import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** What a sink does for its table, and when. */
public final class UpkeepRules implements Serializable {
  private static final long serialVersionUID = 1L;

  @SuppressWarnings("serial") // List.copyOf gives a serializable list.
  final List<KeptIndex> indexes;

  final long rows;
  final Duration interval;
  final @Nullable Duration keepVersions;
  private final boolean compacts;

  /** Has the options that the sink passes on unread. */
  private final Maintenance request;

  /** Upkeep that starts once {@code rows} rows wait for it, or one has for {@code interval}. */
  public UpkeepRules(
      List<KeptIndex> indexes,
      long rows,
      Duration interval,
      boolean compacts,
      @Nullable Duration keepVersions,
      Maintenance request) {
    this.indexes = List.copyOf(indexes);
    this.rows = rows;
    this.interval = interval;
    this.compacts = compacts;
    this.keepVersions = keepVersions;
    this.request = request;
  }

  boolean askForNothing() {
    return indexes.isEmpty() && !compacts && keepVersions == null;
  }

  /** With {@code cleans}, it removes the versions that are not to be kept. */
  UpkeepJob maintenance(boolean cleans) {
    return UpkeepJob.maintenance(request.option("compact", compacts), cleans ? keepVersions : null);
  }
}
