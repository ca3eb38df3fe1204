package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.Maintained;
import io.lanceindexer.MaintainedIndex;
import io.lanceindexer.internal.engine.Driver;
import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Worker;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.UUID;
import java.util.function.Supplier;
import org.apache.flink.metrics.Counter;

/**
 * Takes jobs, one after the other, from one shared round to the next. It runs the rounds of one
 * task itself, and shares the others out among the workers of the next operators.
 */
@SuppressWarnings("NullAway.Init") // Flink calls open.
abstract class JobOperator<T> extends BackgroundOperator<T> {
  private static final long serialVersionUID = 1L;

  private final boolean hasWorkers;

  /** The indexes that the log has said are left alone. */
  private final HashSet<String> skipped = new HashSet<>();

  private transient Counter fragmentsRewritten;
  private transient Counter bytesRewritten;

  /** Without workers after it, it runs every round on its own threads. */
  JobOperator(TableUpkeep upkeep, boolean checkpointed, boolean hasWorkers) {
    super(upkeep, checkpointed);
    this.hasWorkers = hasWorkers;
  }

  /** Names a round that is about to be shared out. */
  abstract UUID nameRound();

  abstract void started(UpkeepJob job);

  abstract void succeeded(UpkeepJob job);

  abstract void failed(UpkeepJob job, RuntimeException failure);

  @Override
  public void open() throws Exception {
    super.open();
    fragmentsRewritten = getMetricGroup().counter("fragmentsRewritten");
    bytesRewritten = getMetricGroup().counter("bytesRewritten");
  }

  /** Returns when a round has been shared out, or all jobs have ended. */
  final void start(List<UpkeepJob> jobs) throws InterruptedException {
    if (!jobs.isEmpty()) {
      started(jobs.get(0));
      Round first = jobs.get(0).firstRound();
      proceed(jobs, first, () -> first);
    }
  }

  /** Goes on from the results of a shared round, and returns as {@link #start} does. */
  final void resume(Inbox inbox) throws InterruptedException {
    Round done = inbox.assignment().round;
    proceed(
        inbox.assignment().jobs,
        done,
        () -> {
          inbox.outcome().requireSuccess();
          return Worker.of(table).advance(done, inbox.results);
        });
  }

  private void proceed(List<UpkeepJob> jobs, Round from, Supplier<Round> next)
      throws InterruptedException {
    UpkeepJob job = jobs.get(0);
    try {
      Driver driver = upkeep.localDriver(table);
      Round round = driver.runUntil(next.get(), this::isShared);
      if (!round.isLast()) {
        share(jobs, round);
        return;
      }
      job.finish(Worker.of(table), round).ifPresent(this::report);
      succeeded(job);
    } catch (RuntimeException e) {
      if (isStopping()) {
        return;
      }
      Optional<Round> again = from.recover(e);
      if (again.isPresent()) {
        proceed(jobs, again.get(), again::get);
        return;
      }
      failed(job, e);
    }
    start(jobs.subList(1, jobs.size()));
  }

  private boolean isShared(Round round) {
    return hasWorkers && (round.tasks().size() > 1 || round.splits().size() > 1);
  }

  private void share(List<UpkeepJob> jobs, Round round) throws InterruptedException {
    UUID name = nameRound();
    int workers = upkeep.table.workers();
    for (int worker = 0; worker < workers; worker++) {
      send(worker, name, new Assignment(jobs, round, worker, workers));
      send(worker, name, Outcome.SUCCESS);
    }
  }

  private void report(Maintained done) {
    fragmentsRewritten.inc(done.fragmentsRemoved());
    bytesRewritten.inc(done.bytesWritten());
    for (MaintainedIndex index : done.indexes()) {
      if (index.action().equals("skip") && skipped.add(index.name())) {
        LOG.warn(
            "Index {} is left as it is: {}",
            index.name(),
            index.reason().orElse(index.indexType()));
      }
    }
  }
}
