package io.lanceindexer.flink;

import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.flink.api.common.functions.FlatMapFunction;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;

/** An endless, replayable stream of ids that a test releases and fails at will. */
final class Feed implements FlatMapFunction<Long, Long>, CheckpointedFunction {
  private static final long serialVersionUID = 1L;
  private static final AtomicLong RELEASED = new AtomicLong();
  private static final AtomicLong SENT = new AtomicLong();
  private static final AtomicBoolean FAIL = new AtomicBoolean();
  private static final AtomicInteger STARTS = new AtomicInteger();

  private final long offset;
  private transient ListState<Long> state;
  private long position;

  private Feed(long offset) {
    this.offset = offset;
  }

  /** The row at position {@code n} has id {@code offset + n}. */
  static DataStream<Long> ids(StreamExecutionEnvironment environment, long offset) {
    RELEASED.set(0);
    SENT.set(0);
    return environment
        .fromSequence(0, Long.MAX_VALUE / 2)
        .setParallelism(1)
        .uid("ticks")
        .flatMap(new Feed(offset))
        .setParallelism(1)
        .uid("feed");
  }

  /** Lets the stream advance to a position, and waits until it has. */
  static void release(long position) throws Exception {
    RELEASED.set(position);
    Cluster.await("position " + position, () -> SENT.get() >= position);
  }

  /** Fails the job, and waits until it is back. */
  static void fail() throws Exception {
    int starts = STARTS.get();
    FAIL.set(true);
    awaitRestart(starts);
    release(RELEASED.get());
  }

  static int starts() {
    return STARTS.get();
  }

  static void awaitRestart(int starts) throws Exception {
    Cluster.await("a restart", () -> STARTS.get() > starts);
  }

  @Override
  public void flatMap(Long tick, Collector<Long> out) throws InterruptedException {
    if (FAIL.getAndSet(false)) {
      throw new IllegalStateException("a failure that the test asked for");
    }
    while (position < RELEASED.get()) {
      out.collect(offset + position++);
    }
    SENT.set(position);
    Thread.sleep(5);
  }

  @Override
  public void initializeState(FunctionInitializationContext context) throws Exception {
    state =
        context.getOperatorStateStore().getListState(new ListStateDescriptor<>("n", Long.class));
    state.get().forEach(restored -> position = restored);
    SENT.set(position);
    STARTS.incrementAndGet();
  }

  @Override
  public void snapshotState(FunctionSnapshotContext context) throws Exception {
    state.update(List.of(position));
  }
}
