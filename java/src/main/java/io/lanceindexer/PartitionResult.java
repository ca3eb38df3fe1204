package io.lanceindexer;

/** A built partition. It counts only once it is handed to a merge. */
public final class PartitionResult extends Encoded {
  private static final long serialVersionUID = 1L;

  private final int partition;

  PartitionResult(byte[] bytes, int partition) {
    super(bytes);
    this.partition = partition;
  }

  /** Reads what {@link #toBytes} gave, and refuses it if it is damaged or of a newer version. */
  public static PartitionResult fromBytes(byte[] bytes) {
    return new PartitionResult(bytes.clone(), describe("partition_result", bytes).getInt("number"));
  }

  /** The partition's number in its plan. */
  public int partition() {
    return partition;
  }
}
