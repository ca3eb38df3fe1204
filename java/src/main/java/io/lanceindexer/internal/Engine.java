package io.lanceindexer.internal;

import io.lanceindexer.CheckResult;
import io.lanceindexer.PartitionResult;
import io.lanceindexer.Plan;
import io.lanceindexer.Remaining;
import io.lanceindexer.SegmentResult;
import io.lanceindexer.Stage;
import io.lanceindexer.VerifyPlan;
import java.util.List;

/**
 * Runs the parallel stages for a {@link Driver}, which calls a method only when it has tasks.
 *
 * <p>Results may come in any order. A task's exception must be thrown, or be among the causes of
 * what is thrown.
 */
public interface Engine {
  /** Counts finished tasks. Any thread of the driver's process may call it, or none. */
  @FunctionalInterface
  interface TaskCounter {
    /** Counts one task of a stage. */
    void finished(Stage stage);
  }

  /** Runs the remaining splits, and builds the remaining partitions. */
  List<PartitionResult> build(Plan plan, Remaining remaining, TaskCounter counter) throws Exception;

  /** Merges {@code segments}. {@code partitions} has all of their partitions. */
  List<SegmentResult> merge(
      Plan plan, List<Integer> segments, List<PartitionResult> partitions, TaskCounter counter)
      throws Exception;

  /** Runs every check. */
  List<CheckResult> check(VerifyPlan plan, TaskCounter counter) throws Exception;
}
