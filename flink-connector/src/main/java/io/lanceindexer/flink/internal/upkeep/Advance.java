package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.internal.engine.Worker;
import java.util.UUID;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.jspecify.annotations.Nullable;

/**
 * Stands after each shared round of a Flink job without checkpoints, whose operators may run one
 * after the other. The last one also does whatever is left, and so makes up for failures.
 */
final class Advance extends JobOperator<Tuple2<Integer, byte[]>> {
  private static final long serialVersionUID = 1L;

  private final boolean isLast;

  /** Null once the jobs have ended at an earlier operator. */
  private transient @Nullable Inbox inbox;

  Advance(TableUpkeep upkeep, boolean isLast) {
    super(upkeep, /* checkpointed= */ false, /* hasWorkers= */ !isLast);
    this.isLast = isLast;
  }

  @Override
  public void processElement(StreamRecord<Tuple2<Integer, byte[]>> record) {
    if (inbox == null) {
      inbox = new Inbox(Worker.of(table), upkeep.table.workers());
    }
    inbox.receive(Message.fromBytes(record.getValue().f1).body);
  }

  @Override
  void conclude() throws InterruptedException {
    if (inbox != null) {
      resume(inbox);
    }
    if (isLast) {
      upkeep.catchUp(spillFolder);
    }
  }

  @Override
  UUID nameRound() {
    return UUID.randomUUID();
  }

  @Override
  void started(UpkeepJob job) {}

  @Override
  void succeeded(UpkeepJob job) {}

  @Override
  void failed(UpkeepJob job, RuntimeException failure) {
    LOG.warn("{} failed, and is tried again at the end: {}", job, failure.toString());
  }

  @Override
  public void close() throws Exception {
    try {
      super.close();
    } finally {
      if (inbox != null) {
        inbox.close();
      }
    }
  }
}
