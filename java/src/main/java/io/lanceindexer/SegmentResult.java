package io.lanceindexer;

/** A merged segment. It counts only once it is handed to a commit. */
public final class SegmentResult extends Encoded {
  private static final long serialVersionUID = 1L;

  private final int segment;

  SegmentResult(byte[] bytes, int segment) {
    super(bytes);
    this.segment = segment;
  }

  /** Reads what {@link #toBytes} gave, and refuses it if it is damaged or of a newer version. */
  public static SegmentResult fromBytes(byte[] bytes) {
    return new SegmentResult(bytes.clone(), describe("segment_result", bytes).getInt("number"));
  }

  /** The segment's number in its plan. */
  public int segment() {
    return segment;
  }
}
