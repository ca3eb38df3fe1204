package io.lanceindexer.flink.internal.upkeep;

import java.util.Map;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.functions.FlatMapFunction;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.util.Collector;
import org.jspecify.annotations.Nullable;

/**
 * The way back from the tasks of one round to the planner. A job graph has no cycles, so the last
 * operator shares the planner's slot, and hands its messages over in memory.
 */
final class Feedback implements AutoCloseable {
  /** The first half of the name of each round that this process waits for. */
  private static final long PROCESS = UUID.randomUUID().getLeastSignificantBits();

  private static final Map<UUID, BlockingQueue<Message>> OPEN = new ConcurrentHashMap<>();

  final UUID round = new UUID(PROCESS, UUID.randomUUID().getLeastSignificantBits());
  private final BlockingQueue<Message> messages = new LinkedBlockingQueue<>();

  Feedback() {
    OPEN.put(round, messages);
  }

  /** The next message, or null if none comes in time. */
  @Nullable Message poll(long millis) throws InterruptedException {
    return messages.poll(millis, TimeUnit.MILLISECONDS);
  }

  @Override
  public void close() {
    OPEN.remove(round);
  }

  /** The last operator. It drops the messages of a planner that has stopped. */
  static final class Return implements FlatMapFunction<Tuple2<Integer, byte[]>, Void> {
    private static final long serialVersionUID = 1L;

    @Override
    public void flatMap(Tuple2<Integer, byte[]> record, Collector<Void> nothing) {
      Message message = Message.fromBytes(record.f1);
      if (message.round.getMostSignificantBits() != PROCESS) {
        throw new IllegalStateException(
            "the scheduler did not keep the co-located operators of upkeep in one task manager");
      }
      BlockingQueue<Message> waiting = OPEN.get(message.round);
      if (waiting != null) {
        waiting.add(message);
      }
    }
  }
}
