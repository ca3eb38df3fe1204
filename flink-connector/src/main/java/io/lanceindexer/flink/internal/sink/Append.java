package io.lanceindexer.flink.internal.sink;

import io.lanceindexer.internal.append.Checkpoint;
import io.lanceindexer.internal.append.Ticket;
import java.util.List;
import java.util.UUID;
import org.jspecify.annotations.Nullable;

/** The committable: all that the writers finished for one checkpoint. */
public final class Append {
  final Ticket ticket;

  /** What each writer finished, in a form that only the native library reads. */
  final List<byte[]> parts;

  /** Whether the input ended with it, and no operator is left to index its rows. */
  final boolean last;

  /** Null in state of version 1, and for a job that has had no checkpoint or savepoint. */
  final @Nullable Checkpoint checkpoint;

  /** The {@link Submission#id} of the job that made it. */
  final UUID submission;

  Append(
      Ticket ticket,
      List<byte[]> parts,
      boolean last,
      @Nullable Checkpoint checkpoint,
      UUID submission) {
    this.ticket = ticket;
    this.parts = List.copyOf(parts);
    this.last = last;
    this.checkpoint = checkpoint;
    this.submission = submission;
  }

  @Override
  public String toString() {
    return "append " + ticket.number + " of series " + ticket.series;
  }
}
