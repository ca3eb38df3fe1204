package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import io.lanceindexer.internal.jni.Json;
import java.io.Serializable;
import java.util.Collections;
import java.util.List;

/** What is left of a plan, in ascending order, and the checked results of earlier runs. */
public final class Remaining implements Serializable {
  private static final long serialVersionUID = 1L;

  private final List<Integer> splits;
  private final List<Integer> partitions;
  private final List<Integer> segments;
  private final List<PartitionResult> built;
  private final List<SegmentResult> merged;

  Remaining(JsonObject fields) {
    splits = Json.integers(fields, "splits");
    partitions = Json.integers(fields, "partitions");
    segments = Json.integers(fields, "segments");
    built = Json.list(fields, "built", text -> PartitionResult.fromBytes(Encoded.utf8(text)));
    merged = Json.list(fields, "merged", text -> SegmentResult.fromBytes(Encoded.utf8(text)));
  }

  /** The splits to run. */
  public List<Integer> splits() {
    return splits;
  }

  /** The partitions to build. */
  public List<Integer> partitions() {
    return partitions;
  }

  /** Whether a partition is still to be built. A driver drops the blocks of the others. */
  public boolean needs(int partition) {
    return Collections.binarySearch(partitions, partition) >= 0;
  }

  /** The segments to merge. */
  public List<Integer> segments() {
    return segments;
  }

  /** The partitions that earlier runs built. */
  public List<PartitionResult> built() {
    return built;
  }

  /** The segments that earlier runs merged. */
  public List<SegmentResult> merged() {
    return merged;
  }
}
