package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.Block;
import io.lanceindexer.Committed;
import io.lanceindexer.internal.engine.Blocks;
import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Task;
import io.lanceindexer.internal.engine.Worker;
import io.lanceindexer.internal.jni.NativeBlock;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * Runs one step of every job. A worker starts once each worker of the step before is done. A
 * failure travels down the steps in place of the results, so that every job ends.
 */
@SuppressWarnings("NullAway.Init") // Flink calls open.
final class StepOperator extends BackgroundOperator<Tuple2<Integer, byte[]>> {
  private static final long serialVersionUID = 1L;

  private final Step step;
  private transient Map<Tuple2<UUID, Integer>, Inbox> inboxes;

  StepOperator(IndexUpkeep upkeep, Step step, Outcomes outcomes, boolean checkpointed) {
    super(upkeep, outcomes, checkpointed);
    this.step = step;
  }

  @Override
  public void open() throws Exception {
    super.open();
    inboxes = new ConcurrentHashMap<>();
  }

  @Override
  public void processElement(StreamRecord<Tuple2<Integer, byte[]>> record) throws Exception {
    int worker = record.getValue().f0;
    Message message = Message.fromBytes(record.getValue().f1);
    Tuple2<UUID, Integer> key = Tuple2.of(message.job, worker);
    Inbox inbox = inboxes.computeIfAbsent(key, unused -> new Inbox(Worker.of(table)));
    inbox.receive(message.body);
    if (inbox.sendersDone() == step.senders(upkeep.table)) {
      inBackground(
          () -> {
            try (inbox) {
              runAndTell(message, worker, inbox);
            } finally {
              inboxes.remove(key);
            }
          });
    }
  }

  private void runAndTell(Message job, int worker, Inbox inbox) throws InterruptedException {
    Outcome outcome = inbox.outcome();
    try {
      if (!outcome.failed()) {
        run(job, worker, inbox);
      }
    } catch (RuntimeException e) {
      if (isStopping()) {
        return;
      }
      outcome = Outcome.of(e, inbox.assignment().round);
      if (outcome.restart == null) {
        LOG.warn("Step {} failed for index {}", step, job.index, e);
      }
    }
    if (step == Step.COMMIT) {
      report(job.with(outcome));
    } else {
      sendOutcome(step.next(), job, outcome);
    }
  }

  private void run(Message job, int worker, Inbox inbox) throws InterruptedException {
    Assignment assignment = inbox.assignment();
    switch (step) {
      case SPLIT:
        split(job, assignment);
        send(worker, job.with(assignment));
        break;
      case BUILD:
      case MERGE:
        runTasks(job, inbox);
        if (worker == 0) {
          send(0, job.with(assignment));
        }
        break;
      case ADVANCE:
        assign(job, runUntil(advance(inbox), round -> !round.shuffles()));
        break;
      case COMMIT:
        Committed committed =
            Committed.fromJson(Worker.of(table).finish(runUntil(advance(inbox), Round::isLast)));
        LOG.info("Indexed {} rows for {}", committed.rows(), committed.name());
        break;
    }
  }

  private void split(Message job, Assignment assignment) throws InterruptedException {
    for (int split : assignment.splits) {
      try (Blocks blocks = Worker.of(table).split(assignment.round, split)) {
        for (NativeBlock block = blocks.next(); block != null; block = blocks.next()) {
          send(
              block.task() % upkeep.table.workers(),
              job.with(new Block(block.task(), block.bytes())));
        }
      }
    }
  }

  private void runTasks(Message job, Inbox inbox) throws InterruptedException {
    Round round = inbox.assignment().round;
    for (Task task : inbox.assignment().tasks) {
      byte[] result =
          round.shuffles()
              ? inbox.blocks.run(round, task.number())
              : Worker.of(table).run(round, task);
      send(0, job.with(result));
    }
  }

  private Round advance(Inbox inbox) {
    Round round = inbox.assignment().round;
    return round.isLast() ? round : Worker.of(table).advance(round, inbox.results);
  }

  private void report(Message last) {
    try {
      outcomes.report(getRuntimeContext(), last);
    } catch (IOException e) {
      // The job manager is lost. A restart is the only way to tell the planner.
      throw new UncheckedIOException(e);
    }
  }

  @Override
  void conclude() throws InterruptedException {
    if (step == Step.COMMIT) {
      upkeep.catchUp(spillFolder);
    }
  }

  @Override
  public void close() throws Exception {
    try {
      super.close();
    } finally {
      if (inboxes != null) {
        inboxes.values().forEach(Inbox::close);
      }
    }
  }
}
