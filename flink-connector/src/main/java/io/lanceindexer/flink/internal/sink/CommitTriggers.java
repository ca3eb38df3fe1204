package io.lanceindexer.flink.internal.sink;

import io.lanceindexer.InvalidInputException;
import java.io.IOException;
import java.io.ObjectOutputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.util.Optional;
import java.util.Set;
import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.api.dag.Transformation;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.transformations.LegacySourceTransformation;
import org.apache.flink.streaming.api.transformations.WithBoundedness;

/** The sink commits when a checkpoint completes, or else at the end of its input. */
final class CommitTriggers {
  /**
   * What is in Flink's own source functions that end although they are declared unbounded: those of
   * {@code VALUES}, of collections and of the {@code datagen} connector's sequences.
   */
  private static final Set<String> FINITE =
      Set.of(
          "InputFormatSourceFunction",
          "FromElementsFunction",
          "FromIteratorFunction",
          "FromSplittableIteratorFunction",
          "StatefulSequenceSource",
          "SequenceGenerator");

  private CommitTriggers() {}

  /** By the time Flink asks for the topologies, it has turned checkpoints off for a batch job. */
  static boolean isCheckpointed(DataStream<?> stream) {
    return stream.getExecutionEnvironment().getCheckpointConfig().isCheckpointingEnabled();
  }

  /** Refuses a job in which rows of {@code stream} would never be committed. */
  static void require(DataStream<?> stream) {
    Optional<Transformation<?>> unbounded =
        stream.getTransformation().getTransitivePredecessors().stream()
            .filter(CommitTriggers::isUnboundedSource)
            .findFirst();
    if (unbounded.isPresent() && !isCheckpointed(stream)) {
      throw new InvalidInputException(
          "source '"
              + unbounded.get().getName()
              + "' is unbounded and checkpoints are off, so the Lance sink would never commit; set "
              + CheckpointingOptions.CHECKPOINTING_INTERVAL.key());
    }
    var finalCheckpoint = CheckpointingOptions.ENABLE_CHECKPOINTS_AFTER_TASKS_FINISH;
    if (unbounded.isEmpty()
        && isCheckpointed(stream)
        && !stream.getExecutionEnvironment().getConfiguration().get(finalCheckpoint)) {
      throw new InvalidInputException(
          "the input is bounded, so the Lance sink would never commit its last rows; turn on "
              + finalCheckpoint.key());
    }
  }

  private static boolean isUnboundedSource(Transformation<?> step) {
    return step instanceof WithBoundedness
        && ((WithBoundedness) step).getBoundedness() != Boundedness.BOUNDED
        && !(step instanceof LegacySourceTransformation
            && isFinite(((LegacySourceTransformation<?>) step).getOperator().getUserFunction()));
  }

  /** Serializes the function to learn its classes, because its generators are private fields. */
  private static boolean isFinite(Object function) {
    boolean[] found = {false};
    try (ObjectOutputStream classes =
        new ObjectOutputStream(OutputStream.nullOutputStream()) {
          @Override
          protected void annotateClass(Class<?> type) {
            String name = type.getName();
            found[0] |=
                name.startsWith("org.apache.flink.")
                    && FINITE.contains(name.substring(name.lastIndexOf('.') + 1));
          }
        }) {
      classes.writeObject(function);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return found[0];
  }
}
