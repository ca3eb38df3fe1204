package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Task;
import java.io.Serializable;
import java.util.List;

/** One worker's part of a round. Split or task {@code n} belongs to worker {@code n % workers}. */
final class Assignment implements Serializable {
  private static final long serialVersionUID = 1L;

  /** The job that the round belongs to, and then those that follow it. */
  @SuppressWarnings("serial") // List.copyOf gives a serializable list.
  final List<UpkeepJob> jobs;

  final Round round;
  final int[] splits;
  final Task[] tasks;

  Assignment(List<UpkeepJob> jobs, Round round, int worker, int workers) {
    this(
        jobs,
        round,
        round.splits().stream().filter(n -> n % workers == worker).mapToInt(n -> n).toArray(),
        round.tasks().stream().filter(t -> t.number() % workers == worker).toArray(Task[]::new));
  }

  private Assignment(List<UpkeepJob> jobs, Round round, int[] splits, Task[] tasks) {
    this.jobs = List.copyOf(jobs);
    this.round = round;
    this.splits = splits;
    this.tasks = tasks;
  }

  /** What advancing the round needs. */
  Assignment withoutTasks() {
    return new Assignment(jobs, round, new int[0], new Task[0]);
  }
}
