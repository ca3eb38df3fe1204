package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import io.lanceindexer.internal.jni.Json;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * All that the tasks of one build must agree on, for one version of a table.
 *
 * <p>Splits, partitions and segments are each numbered from 0 across the plan. A refresh with
 * nothing to do has no segments, and an empty index has one segment with no partitions.
 */
public final class Plan extends Encoded {
  private static final long serialVersionUID = 1L;

  private final String tableUri;
  private final String indexName;
  private final long rows;
  private final boolean engineSorts;

  /** Segment {@code s} has the numbers from element {@code s} up to element {@code s + 1}. */
  private final List<Integer> splitBounds;

  private final List<Integer> partitionBounds;

  Plan(byte[] bytes) {
    super(bytes);
    JsonObject outline = describe("plan", bytes);
    tableUri = outline.getString("table_uri");
    indexName = outline.getString("index_name");
    rows = outline.getLong("rows");
    engineSorts = outline.getBoolean("engine_sorts");
    splitBounds = Json.integers(outline, "split_bounds");
    partitionBounds = Json.integers(outline, "partition_bounds");
  }

  /** Reads what {@link #toBytes} gave, and refuses it if it is damaged or of a newer version. */
  public static Plan fromBytes(byte[] bytes) {
    return new Plan(bytes.clone());
  }

  /** The table's {@link TableSettings#uri()}, followed on a branch by {@code /tree/NAME}. */
  public String tableUri() {
    return tableUri;
  }

  /** The index's name. */
  public String indexName() {
    return indexName;
  }

  /** How many rows the build indexes. */
  public long rows() {
    return rows;
  }

  /** Whether the engine is to sort each segment's keys, in place of moving blocks. */
  public boolean engineSorts() {
    return engineSorts;
  }

  /** How many splits there are. With none, each partition reads its own fragments. */
  public int splitCount() {
    return splitBounds.get(segmentCount());
  }

  /** How many partitions there are. */
  public int partitionCount() {
    return partitionBounds.get(segmentCount());
  }

  /** How many segments there are. */
  public int segmentCount() {
    return partitionBounds.size() - 1;
  }

  /** The consecutive splits of a segment. */
  public List<Integer> splitsOf(int segment) {
    return between(splitBounds, segment);
  }

  /** The consecutive partitions of a segment. */
  public List<Integer> partitionsOf(int segment) {
    return between(partitionBounds, segment);
  }

  private List<Integer> between(List<Integer> bounds, int segment) {
    if (segment < 0 || segment >= segmentCount()) {
      throw new InvalidInputException(
          "there is no segment " + segment + ": the plan has " + segmentCount());
    }
    return IntStream.range(bounds.get(segment), bounds.get(segment + 1))
        .boxed()
        .collect(Collectors.toUnmodifiableList());
  }
}
