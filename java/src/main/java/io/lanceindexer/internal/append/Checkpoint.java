package io.lanceindexer.internal.append;

import java.util.HashMap;
import java.util.Map;
import java.util.UUID;
import org.jspecify.annotations.Nullable;

/** A place in a job's chain of appends. */
public final class Checkpoint {
  /** Names the job through all its failovers and restores. */
  public final UUID job;

  /** The engine's id of the checkpoint. */
  public final long id;

  /** The job's last append with rows before this place. */
  public final @Nullable Ticket previous;

  /** The place of checkpoint {@code id}, after {@code previous}. */
  public Checkpoint(UUID job, long id, @Nullable Ticket previous) {
    this.job = job;
    this.id = id;
    this.previous = previous;
  }

  Map<String, Object> toJson() {
    Map<String, Object> json = new HashMap<>(Map.of("job", job.toString(), "id", id));
    if (previous != null) {
      json.put("previous", previous.toJson());
    }
    return json;
  }
}
