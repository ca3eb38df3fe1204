package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.AlreadyExistsException;
import io.lanceindexer.Committed;
import io.lanceindexer.ConflictException;
import io.lanceindexer.Maintained;
import io.lanceindexer.Maintenance;
import io.lanceindexer.Request;
import io.lanceindexer.StalePlanException;
import io.lanceindexer.internal.engine.FirstRound;
import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Worker;
import java.io.Serializable;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The table's maintenance, or the creation of indexes that are missing. */
final class UpkeepJob implements Serializable {
  private static final long serialVersionUID = 1L;
  private static final Logger LOG = LoggerFactory.getLogger(UpkeepJob.class);

  @SuppressWarnings("serial") // List.copyOf gives a serializable list.
  private final List<KeptIndex> created;

  private final Maintenance request;
  private final @Nullable Duration keepVersions;

  private UpkeepJob(List<KeptIndex> created, Maintenance request, @Nullable Duration keepVersions) {
    this.created = List.copyOf(created);
    this.request = request;
    this.keepVersions = keepVersions;
  }

  static UpkeepJob maintenance(Maintenance request, @Nullable Duration keepVersions) {
    return new UpkeepJob(List.of(), request, keepVersions);
  }

  static UpkeepJob creation(List<KeptIndex> indexes) {
    return new UpkeepJob(indexes, Maintenance.defaults(), null);
  }

  /** Whether another writer got in the way. The next job plans from what that one left. */
  static boolean isLostRace(RuntimeException failure) {
    return failure instanceof StalePlanException
        || failure instanceof ConflictException
        || failure instanceof AlreadyExistsException;
  }

  boolean isMaintenance() {
    return created.isEmpty();
  }

  boolean cleans() {
    return keepVersions != null;
  }

  boolean creates(KeptIndex index) {
    return created.stream().anyMatch(own -> own.name().equals(index.name()));
  }

  Round firstRound() {
    if (!isMaintenance()) {
      return FirstRound.ofBuilds(
          created.stream().<Request>map(index -> index.config).collect(Collectors.toList()));
    }
    Maintenance whole =
        keepVersions == null
            ? request
            : request.option("keep_versions", keepVersions.toMillis() + "ms");
    return FirstRound.ofMaintain(whole.toString());
  }

  /** Commits, and gives the report of a maintenance. */
  Optional<Maintained> finish(Worker worker, Round last) {
    String report = worker.finish(last);
    if (!isMaintenance()) {
      for (Committed index : Committed.allFromJson(report)) {
        LOG.info("Created index {} of {} rows", index.name(), index.rows());
      }
      return Optional.empty();
    }
    Maintained done = Maintained.fromJson(report);
    if (done.changed() || done.versionsRemoved() > 0) {
      LOG.info("Maintained the table: {}", report);
    }
    return Optional.of(done);
  }

  @Override
  public String toString() {
    return isMaintenance()
        ? "The table's maintenance"
        : created.stream()
            .map(KeptIndex::name)
            .collect(Collectors.joining(", ", "The creation of index ", ""));
  }
}
