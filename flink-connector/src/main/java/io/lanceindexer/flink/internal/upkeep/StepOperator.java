package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.flink.internal.upkeep.Message.Done;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.jspecify.annotations.Nullable;

/**
 * Runs one step of every round. A worker's share starts once each worker of the step before is
 * done. A failure travels down the steps in place of the results, so that every round ends.
 */
@SuppressWarnings("NullAway.Init") // Flink calls open.
final class StepOperator extends BackgroundOperator<Tuple2<Integer, byte[]>> {
  private static final long serialVersionUID = 1L;

  private final Step step;
  private transient Map<Tuple2<UUID, Integer>, Share> shares;

  StepOperator(IndexUpkeep upkeep, Step step, Outcomes outcomes, boolean checkpointed) {
    super(upkeep, outcomes, checkpointed);
    this.step = step;
  }

  @Override
  public void open() throws Exception {
    super.open();
    shares = new ConcurrentHashMap<>();
  }

  @Override
  public void processElement(StreamRecord<Tuple2<Integer, byte[]>> record) throws Exception {
    int worker = record.getValue().f0;
    Message message = Message.fromBytes(record.getValue().f1);
    Tuple2<UUID, Integer> key = Tuple2.of(message.round, worker);
    Share share = shares.computeIfAbsent(key, unused -> new Share(table, upkeep.table, worker));
    share.receive(message.body);
    if (share.sendersDone() == step.senders(upkeep.table)) {
      inBackground(
          () -> {
            try (share) {
              run(message.round, worker, share);
            } finally {
              shares.remove(key);
            }
          });
    }
  }

  private void run(UUID round, int worker, Share share) throws InterruptedException {
    String failure = share.failure();
    try {
      if (failure == null) {
        share.run(step, (receiver, body) -> send(receiver, round, body));
      }
    } catch (RuntimeException e) {
      if (isStopping()) {
        return;
      }
      LOG.warn("Step {} failed for index {}", step, share.work().plan.indexName(), e);
      failure = e.toString();
    }
    if (step == Step.COMMIT) {
      report(round, share, failure);
      return;
    }
    int receivers = step.receivers(upkeep.table);
    if (worker < receivers) {
      send(worker, round, share.work());
    }
    for (int receiver = 0; receiver < receivers; receiver++) {
      send(receiver, round, new Done(failure));
    }
  }

  private void report(UUID round, Share share, @Nullable String failure) {
    try {
      outcomes.report(getRuntimeContext(), share.work().plan.indexName(), round, failure);
    } catch (IOException e) {
      // The job manager is lost. A restart is the only way to tell the planner.
      throw new UncheckedIOException(e);
    }
  }

  @Override
  void conclude() throws InterruptedException {
    if (step == Step.COMMIT) {
      upkeep.catchUp();
    }
  }

  @Override
  public void close() throws Exception {
    try {
      super.close();
    } finally {
      if (shares != null) {
        shares.values().forEach(Share::close);
      }
    }
  }
}
