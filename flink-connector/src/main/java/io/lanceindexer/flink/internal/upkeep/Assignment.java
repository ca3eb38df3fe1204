package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Task;
import java.io.Serializable;

/** One worker's part of a round. Split or task {@code n} belongs to worker {@code n % workers}. */
final class Assignment implements Serializable {
  private static final long serialVersionUID = 1L;

  final Round round;
  final int[] splits;
  final Task[] tasks;

  Assignment(Round round, int worker, int workers) {
    this.round = round;
    splits = round.splits().stream().filter(n -> n % workers == worker).mapToInt(n -> n).toArray();
    tasks = round.tasks().stream().filter(t -> t.number() % workers == worker).toArray(Task[]::new);
  }
}
