package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.Maintenance;
import io.lanceindexer.internal.append.Summary;
import java.io.Serializable;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** What a sink does for its table, and when. */
public final class UpkeepRules implements Serializable {
  private static final long serialVersionUID = 1L;
  private static final String THRESHOLD = "materialize_deletions_threshold";

  /** A larger table is not written again for a few deleted rows. */
  private static final long MOST_PURGED_ROWS = 1_000_000;

  @SuppressWarnings("serial") // List.copyOf gives a serializable list.
  final List<KeptIndex> indexes;

  final long rows;
  final Duration interval;
  final @Nullable Duration keepVersions;
  private final boolean compacts;
  private final boolean purges;

  /** Has the options that the sink passes on unread. */
  private final Maintenance request;

  /**
   * Upkeep that starts once {@code rows} rows wait for it, or one has for {@code interval}.
   *
   * @param purges whether the last upkeep drops every deleted row of a small table
   */
  public UpkeepRules(
      List<KeptIndex> indexes,
      long rows,
      Duration interval,
      boolean compacts,
      boolean purges,
      @Nullable Duration keepVersions,
      Maintenance request) {
    this.indexes = List.copyOf(indexes);
    this.rows = rows;
    this.interval = interval;
    this.compacts = compacts;
    this.purges = compacts && purges;
    this.keepVersions = keepVersions;
    this.request = request;
  }

  /** Whether options of {@code maintain} say themselves which deleted rows to drop. */
  public static boolean setThreshold(Map<String, String> options) {
    return options.keySet().stream().anyMatch(THRESHOLD::equalsIgnoreCase);
  }

  boolean askForNothing() {
    return indexes.isEmpty() && !compacts && keepVersions == null;
  }

  /** With {@code cleans}, it removes the versions that are not to be kept. */
  UpkeepJob maintenance(boolean cleans) {
    return UpkeepJob.maintenance(request.option("compact", compacts), cleans ? keepVersions : null);
  }

  /**
   * What drops the deleted rows that maintenance leaves, and that an index's scores still count.
   */
  Optional<UpkeepJob> purge(Summary table) {
    return purges && table.deletedRows > 0 && table.rows <= MOST_PURGED_ROWS
        ? Optional.of(UpkeepJob.maintenance(request.option(THRESHOLD, 0), keepVersions))
        : Optional.empty();
  }
}
