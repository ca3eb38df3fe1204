package io.lanceindexer.spark.internal.task;

import java.io.Serializable;
import java.util.stream.Stream;
import org.apache.spark.sql.connector.read.InputPartition;

/** What sets one task of a scan apart from the others. */
public final class TaskInput implements InputPartition {
  private static final long serialVersionUID = 1L;

  private final Serializable value;

  private TaskInput(Serializable value) {
    this.value = value;
  }

  public static InputPartition[] each(Stream<? extends Serializable> values) {
    return values.map(TaskInput::new).toArray(InputPartition[]::new);
  }

  public static Serializable of(InputPartition task) {
    return ((TaskInput) task).value;
  }

  public static int numberOf(InputPartition task) {
    return (Integer) of(task);
  }
}
