package io.lanceindexer.internal.engine;

import java.util.List;
import java.util.Map;

/**
 * Schedules tasks for a {@link Driver}, which calls a method only when it has some.
 *
 * <p>A task's exception must be thrown, or be among the causes of what is thrown. An engine that
 * can tell reports each finished task, from any thread of the driver's process.
 */
public interface Engine {
  /** Has {@link Worker#run(Round, Task)} run each task, and gives the results in any order. */
  List<byte[]> run(Round round, List<Task> tasks, Runnable onTask) throws Exception;

  /**
   * Runs the round's splits, moves their blocks, and runs the tasks on them. It gives the results
   * by task, and may leave out the tasks that get no block.
   */
  Map<Integer, byte[]> shuffle(Round round, Runnable onSplit, Runnable onTask) throws Exception;
}
