package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.IndexInfo;
import io.lanceindexer.IndexState;
import io.lanceindexer.NotFoundException;
import io.lanceindexer.TooFewRowsException;
import io.lanceindexer.internal.append.AppendTable;
import io.lanceindexer.internal.engine.FirstRound;
import io.lanceindexer.internal.engine.Round;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.UUID;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/** Watches the table, and starts a job for each index that is due, one at a time for each. */
@SuppressWarnings("NullAway.Init") // Flink calls open.
final class Planner<T> extends BackgroundOperator<T> {
  private static final long serialVersionUID = 1L;
  private static final long TICK_MILLIS = 50;

  /** How often the table is looked at when the job commits nothing: others may write to it. */
  private static final long IDLE_LOOK_MILLIS = 30_000;

  private transient List<IndexWatch> watches;
  private transient volatile long nextLook;

  Planner(IndexUpkeep upkeep, Outcomes outcomes, boolean checkpointed) {
    super(upkeep, outcomes, checkpointed);
  }

  @Override
  public void open() throws Exception {
    super.open();
    watches = new ArrayList<>();
    for (KeptIndex index : upkeep.indexes) {
      IndexWatch watch = new IndexWatch(index, upkeep.rows, upkeep.interval.toMillis());
      watch.register(getMetricGroup());
      watches.add(watch);
    }
    // Without checkpoints nothing is committed before the end of the input.
    if (checkpointed) {
      inBackground(this::watch);
    }
  }

  @Override
  public void processElement(StreamRecord<T> commit) {
    nextLook = 0;
  }

  @Override
  void conclude() throws InterruptedException {
    look();
    for (IndexWatch watch : watches) {
      start(watch);
    }
  }

  private void watch() throws InterruptedException {
    while (!isStopping()) {
      for (IndexWatch watch : watches) {
        collectOutcome(watch);
      }
      if (System.currentTimeMillis() >= nextLook) {
        look();
      }
      for (IndexWatch watch : watches) {
        if (watch.isDue(System.currentTimeMillis())) {
          start(watch);
        }
      }
      Thread.sleep(TICK_MILLIS);
    }
  }

  private void collectOutcome(IndexWatch watch) throws InterruptedException {
    UUID job = watch.job();
    if (job == null) {
      return;
    }
    try {
      Outcome outcome = outcomes.of(getRuntimeContext(), watch.index.name(), job);
      if (outcome != null) {
        end(watch, outcome);
      }
    } catch (IOException e) {
      LOG.debug("The job manager did not answer, and is asked again", e);
    }
  }

  private void end(IndexWatch watch, Outcome outcome) throws InterruptedException {
    nextLook = 0;
    if (outcome.restart != null) {
      start(watch, outcome.restart);
    } else if (outcome.failure != null) {
      watch.fail(outcome.failure, System.currentTimeMillis());
    } else {
      watch.succeed();
    }
  }

  private void look() {
    long now = System.currentTimeMillis();
    nextLook = now + IDLE_LOOK_MILLIS;
    try {
      List<IndexInfo> indexes = table.list();
      for (IndexWatch watch : watches) {
        Optional<IndexInfo> info = watch.index.findIn(indexes);
        if (info.isPresent()) {
          watch.observe(
              info.get().unindexedRows(),
              info.get().segments().size(),
              info.get().state() == IndexState.DAMAGED,
              now);
        } else {
          watch.observe(rowCount(), 0, /* isDamaged= */ false, now);
        }
      }
    } catch (NotFoundException e) {
      LOG.debug("The writers have not created the table yet", e);
    } catch (RuntimeException e) {
      if (!isStopping()) {
        watches.forEach(watch -> watch.countFailure(e.toString(), now));
      }
    }
  }

  private long rowCount() {
    try (AppendTable rows = new AppendTable(upkeep.table)) {
      return rows.rowCount();
    }
  }

  private void start(IndexWatch watch) throws InterruptedException {
    String request = watch.index.request(watch.exists()).toString();
    start(watch, FirstRound.ofBuild(request, /* engineSorts= */ false));
  }

  private void start(IndexWatch watch, Round first) throws InterruptedException {
    Message job =
        new Message(watch.start(System.currentTimeMillis()), watch.index.name(), Outcome.SUCCESS);
    Round planned;
    try {
      planned = runUntil(first, round -> !round.isPlanning());
    } catch (TooFewRowsException e) {
      watch.waitForRows(e.toString());
      return;
    } catch (RuntimeException e) {
      if (!isStopping()) {
        end(watch, Outcome.of(e, first));
      }
      return;
    }
    assign(job, planned);
    sendOutcome(Step.SPLIT, job, Outcome.SUCCESS);
  }
}
