package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.IndexInfo;
import io.lanceindexer.IndexState;
import io.lanceindexer.NotFoundException;
import io.lanceindexer.internal.append.AppendTable;
import io.lanceindexer.internal.append.Summary;
import io.lanceindexer.internal.engine.Worker;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.UUID;
import java.util.stream.Collectors;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.jspecify.annotations.Nullable;

/**
 * Watches the table, and starts the jobs that are due, one at a time. With checkpoints, the results
 * of each shared round come back to it.
 */
@SuppressWarnings("NullAway.Init") // Flink calls open.
final class Planner<T> extends JobOperator<T> {
  private static final long serialVersionUID = 1L;
  private static final long TICK_MILLIS = 50;

  /** How often the table is looked at when the job commits nothing: others may write to it. */
  private static final long IDLE_LOOK_MILLIS = 30_000;

  private transient TableWatch watch;
  private transient volatile long nextLook;

  /** Of the round that the workers have. */
  private transient @Nullable Feedback feedback;

  Planner(TableUpkeep upkeep, boolean checkpointed) {
    super(upkeep, checkpointed, /* hasWorkers= */ true);
  }

  @Override
  public void open() throws Exception {
    super.open();
    watch = new TableWatch(upkeep.rules);
    watch.register(getMetricGroup());
    // Without checkpoints nothing is committed before the end of the input.
    if (checkpointed) {
      inBackground(this::keepWatch);
    }
  }

  @Override
  public void processElement(StreamRecord<T> commit) {
    nextLook = 0;
  }

  @Override
  void conclude() throws InterruptedException {
    look();
    List<UpkeepJob> jobs = new ArrayList<>(List.of(upkeep.rules.maintenance(/* cleans= */ false)));
    List<KeptIndex> missing =
        watch.indexes.stream()
            .filter(index -> !index.exists())
            .map(index -> index.index)
            .collect(Collectors.toList());
    if (!missing.isEmpty()) {
      jobs.add(UpkeepJob.creation(missing));
    }
    start(jobs);
  }

  private void keepWatch() throws InterruptedException {
    try {
      while (!isStopping()) {
        Feedback shared = feedback;
        if (shared != null) {
          feedback = null;
          collect(shared);
          continue;
        }
        Thread.sleep(TICK_MILLIS);
        lookIfDue();
        start(watch.dueJobs(System.currentTimeMillis()));
      }
    } finally {
      if (feedback != null) {
        feedback.close();
      }
    }
  }

  private void collect(Feedback shared) throws InterruptedException {
    try (shared;
        Inbox inbox = new Inbox(Worker.of(table), upkeep.table.workers())) {
      while (!inbox.isComplete()) {
        Message message = shared.poll(TICK_MILLIS);
        if (message != null) {
          inbox.receive(message.body);
        } else if (isStopping()) {
          return;
        } else {
          lookIfDue();
        }
      }
      resume(inbox);
    }
  }

  @Override
  UUID nameRound() {
    if (!checkpointed) {
      return UUID.randomUUID();
    }
    feedback = new Feedback();
    return feedback.round;
  }

  @Override
  void started(UpkeepJob job) {
    watch.started(System.currentTimeMillis());
  }

  @Override
  void succeeded(UpkeepJob job) {
    watch.succeeded(job);
    nextLook = 0;
  }

  @Override
  void failed(UpkeepJob job, RuntimeException failure) {
    watch.failed(job, failure, System.currentTimeMillis());
    nextLook = 0;
  }

  private void lookIfDue() {
    if (System.currentTimeMillis() >= nextLook) {
      look();
    }
  }

  private void look() {
    long now = System.currentTimeMillis();
    nextLook = now + IDLE_LOOK_MILLIS;
    try {
      Summary latest = AppendTable.summaryOf(table);
      watch.observe(latest.version, latest.rows, latest.deletedRows, latest.fragments, now);
      List<IndexInfo> present = watch.indexes.isEmpty() ? List.of() : table.list();
      for (IndexWatch index : watch.indexes) {
        Optional<IndexInfo> info = index.index.findIn(present);
        if (info.isPresent()) {
          index.observe(
              info.get().unindexedRows(),
              info.get().segments().size(),
              info.get().state() == IndexState.DAMAGED,
              now);
        } else {
          index.observe(latest.rows, 0, /* isDamaged= */ false, now);
        }
      }
    } catch (NotFoundException e) {
      LOG.debug("The writers have not created the table yet", e);
    } catch (RuntimeException e) {
      if (!isStopping()) {
        watch.failed(upkeep.rules.maintenance(/* cleans= */ false), e, now);
      }
    }
  }
}
