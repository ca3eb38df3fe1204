package io.lanceindexer.internal;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.PartitionResult;
import io.lanceindexer.Plan;
import io.lanceindexer.Remaining;
import io.lanceindexer.Stage;
import java.io.Serializable;
import java.util.List;

/**
 * Runs tasks for a {@link Driver}, which calls a method only when it has some.
 *
 * <p>Results may come in any order. A task's exception must be thrown, or be among the causes of
 * what is thrown. An engine that can tell reports each finished task, from any thread of the
 * driver's process.
 */
public interface Engine {
  /** Work that an engine ships to a worker, with all that the tasks of a stage share. */
  @FunctionalInterface
  interface Task<I> extends Serializable {
    /** Runs one task on the worker's builder. */
    byte[] run(DistributedIndexBuilder table, I input);
  }

  /** Counts finished tasks. */
  @FunctionalInterface
  interface TaskCounter {
    /** Counts one task of a stage. */
    void finished(Stage stage);
  }

  /** Whether {@link #shuffle} takes a plan that leaves the sorting to the engine. */
  default boolean sorts() {
    return true;
  }

  /** Runs {@code task} once for each input. {@code name} is for the engine's user interface. */
  <I extends Serializable> List<byte[]> run(
      String name, List<I> inputs, Task<I> task, Runnable onFinished) throws Exception;

  /**
   * Runs the remaining splits, moves their rows, and builds the remaining partitions. It may leave
   * out those that get no row.
   */
  List<PartitionResult> shuffle(Plan plan, Remaining remaining, TaskCounter counter)
      throws Exception;
}
