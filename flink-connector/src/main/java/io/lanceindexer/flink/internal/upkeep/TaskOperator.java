package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.Block;
import io.lanceindexer.internal.engine.Blocks;
import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Task;
import io.lanceindexer.internal.engine.Worker;
import io.lanceindexer.internal.jni.NativeBlock;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * Runs the splits or the tasks of any round. A worker starts once each worker of the operator
 * before is done. A failure travels on in place of the results, so that every round ends.
 */
@SuppressWarnings("NullAway.Init") // Flink calls open.
final class TaskOperator extends BackgroundOperator<Tuple2<Integer, byte[]>> {
  private static final long serialVersionUID = 1L;

  /** The half of a round that an operator runs. */
  enum Half {
    SPLITS,
    TASKS
  }

  private final Half half;
  private transient Map<Tuple2<UUID, Integer>, Inbox> inboxes;

  TaskOperator(TableUpkeep upkeep, Half half, boolean checkpointed) {
    super(upkeep, checkpointed);
    this.half = half;
  }

  @Override
  public void open() throws Exception {
    super.open();
    inboxes = new ConcurrentHashMap<>();
  }

  @Override
  public void processElement(StreamRecord<Tuple2<Integer, byte[]>> record) {
    int worker = record.getValue().f0;
    Message message = Message.fromBytes(record.getValue().f1);
    Tuple2<UUID, Integer> key = Tuple2.of(message.round, worker);
    int senders = half == Half.SPLITS ? 1 : upkeep.table.workers();
    Inbox inbox = inboxes.computeIfAbsent(key, unused -> new Inbox(Worker.of(table), senders));
    inbox.receive(message.body);
    if (inbox.isComplete()) {
      inBackground(
          () -> {
            try (inbox) {
              runAndTell(message.round, worker, inbox);
            } finally {
              inboxes.remove(key);
            }
          });
    }
  }

  private void runAndTell(UUID round, int worker, Inbox inbox) throws InterruptedException {
    Assignment assignment = inbox.assignment();
    Outcome outcome = Outcome.SUCCESS;
    try {
      inbox.outcome().requireSuccess();
      if (half == Half.SPLITS) {
        runSplits(round, assignment);
      } else {
        runTasks(round, inbox);
      }
    } catch (RuntimeException e) {
      if (isStopping()) {
        return;
      }
      outcome = new Outcome(e);
    }
    if (half == Half.SPLITS) {
      send(worker, round, assignment);
      for (int receiver = 0; receiver < upkeep.table.workers(); receiver++) {
        send(receiver, round, outcome);
      }
    } else {
      if (worker == 0) {
        send(0, round, assignment.withoutTasks());
      }
      send(0, round, outcome);
    }
  }

  private void runSplits(UUID round, Assignment assignment) throws InterruptedException {
    for (int split : assignment.splits) {
      try (Blocks blocks = Worker.of(table).split(assignment.round, split)) {
        for (NativeBlock block = blocks.next(); block != null; block = blocks.next()) {
          int receiver = block.task() % upkeep.table.workers();
          send(receiver, round, new Block(block.task(), block.bytes()));
        }
      }
    }
  }

  private void runTasks(UUID name, Inbox inbox) throws InterruptedException {
    Round round = inbox.assignment().round;
    for (Task task : inbox.assignment().tasks) {
      byte[] result =
          round.shuffles()
              ? inbox.blocks.run(round, task.number())
              : Worker.of(table).run(round, task);
      send(0, name, result);
    }
  }

  @Override
  void conclude() {}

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
