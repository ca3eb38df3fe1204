package io.lanceindexer.internal.append;

import java.util.Map;
import java.util.UUID;

/** Names one append. The appends of a series must be committed in the order of their numbers. */
public final class Ticket {
  public final UUID series;
  public final long number;

  /** The append {@code number} of {@code series}. */
  public Ticket(UUID series, long number) {
    this.series = series;
    this.number = number;
  }

  Map<String, Object> toJson() {
    return Map.of("series", series.toString(), "number", number);
  }
}
