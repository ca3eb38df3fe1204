package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.TooFewRowsException;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.flink.metrics.MetricGroup;

/** What the planner knows of the table, and which jobs are due. Times are milliseconds. */
final class TableWatch {
  /** A cleanup reads every version that it keeps, so few run within the age of those. */
  private static final int CLEANUPS_PER_AGE = 10;

  final List<IndexWatch> indexes;

  private final UpkeepRules rules;
  private final Backoff backoff = new Backoff();

  /** The rows that were added or deleted since the table was last maintained. */
  private final Backlog changed;

  /** How long versions are kept. */
  private final long age;

  private long version;
  private long versionSince;
  private long rows;
  private long deletedRows;
  private volatile int fragments;

  /** The rows that were seen to be added or deleted, in all. */
  private long changes;

  // When the job under way began, and the table as it was then.
  private long jobStart;
  private long versionAtStart;
  private long changesAtStart;

  // Likewise for the last maintenance that succeeded, and the last that cleaned.
  private long maintainedVersion;
  private long maintainedChanges;
  private long cleanedAt;

  TableWatch(UpkeepRules rules) {
    this.rules = rules;
    long interval = rules.interval.toMillis();
    changed = new Backlog(rules.rows, interval);
    age = rules.keepVersions == null ? Long.MAX_VALUE : rules.keepVersions.toMillis();
    indexes =
        rules.indexes.stream()
            .map(index -> new IndexWatch(index, new Backlog(rules.rows, interval)))
            .collect(Collectors.toList());
  }

  void register(MetricGroup operator) {
    operator.gauge("fragments", () -> fragments);
    operator.gauge("maintenanceFailures", backoff::failures);
    indexes.forEach(index -> index.register(operator, backoff));
  }

  /** Takes in a look at the table. */
  void observe(long latestVersion, long liveRows, long deleted, int fragmentCount, long now) {
    versionSince = latestVersion == version ? versionSince : now;
    version = latestVersion;
    // A fragment that is rewritten, or has lost its last row, takes its deleted rows with it.
    long added = Math.max(0, liveRows + deleted - rows - deletedRows);
    changes += Math.max(Math.abs(liveRows - rows), added + Math.max(0, deleted - deletedRows));
    rows = liveRows;
    deletedRows = deleted;
    fragments = fragmentCount;
    changed.observe(changes - maintainedChanges, now);
    if (version == maintainedVersion && !hasAgedVersions(now)) {
      backoff.reset();
    }
  }

  /** Maintenance comes first, so that new fragments are compacted before they are first indexed. */
  List<UpkeepJob> dueJobs(long now) {
    List<UpkeepJob> jobs = new ArrayList<>();
    boolean aged = hasAgedVersions(now);
    if (backoff.isOver(now) && (aged || isBehind(now))) {
      jobs.add(rules.maintenance(aged || now - cleanedAt >= age / CLEANUPS_PER_AGE));
    }
    for (IndexWatch watch : indexes) {
      if (watch.needsCreation(now)) {
        jobs.add(UpkeepJob.creation(List.of(watch.index)));
      }
    }
    return jobs;
  }

  /** What maintenance left as it was, it would leave again on the same version. */
  private boolean isBehind(long now) {
    return version != maintainedVersion
        && (changed.isDue(now) || indexes.stream().anyMatch(index -> index.needsMaintenance(now)));
  }

  /** Whether the table has been quiet for so long that all versions but the latest are to go. */
  private boolean hasAgedVersions(long now) {
    long quiet = Math.max(age, rules.interval.toMillis());
    return version > 0 && now - versionSince >= quiet && cleanedAt - versionSince < quiet;
  }

  void started(long now) {
    jobStart = now;
    versionAtStart = version;
    changesAtStart = changes;
  }

  void succeeded(UpkeepJob job) {
    if (job.isMaintenance()) {
      maintainedVersion = versionAtStart;
      maintainedChanges = changesAtStart;
      cleanedAt = job.cleans() ? jobStart : cleanedAt;
      backoff.reset();
      changed.workedOff(jobStart);
    }
    for (IndexWatch watch : indexes) {
      if (job.isMaintenance() ? watch.exists() : job.creates(watch.index)) {
        watch.unindexed.workedOff(jobStart);
      }
    }
  }

  void failed(UpkeepJob job, RuntimeException failure, long now) {
    if (job.isMaintenance()) {
      backoff.fail(job, failure, now);
    }
    for (IndexWatch watch : indexes) {
      if (job.creates(watch.index) && failure instanceof TooFewRowsException) {
        watch.waitForRows(failure.toString());
      } else if (job.creates(watch.index)) {
        watch.backoff.fail(job, failure, now);
      }
    }
  }
}
