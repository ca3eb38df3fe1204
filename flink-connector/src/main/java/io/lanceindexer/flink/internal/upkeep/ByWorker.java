package io.lanceindexer.flink.internal.upkeep;

import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.runtime.io.network.api.writer.SubtaskStateMapper;
import org.apache.flink.runtime.plugable.SerializationDelegate;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.transformations.PartitionTransformation;
import org.apache.flink.streaming.runtime.partitioner.StreamPartitioner;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * Sends each message to the subtask of its worker. With {@code partitionCustom}, Flink would refuse
 * any job that has unaligned checkpoints, though these edges stay aligned.
 */
final class ByWorker extends StreamPartitioner<Tuple2<Integer, byte[]>> {
  private static final long serialVersionUID = 1L;

  private ByWorker() {
    disableUnalignedCheckpoints();
  }

  static DataStream<Tuple2<Integer, byte[]>> route(DataStream<Tuple2<Integer, byte[]>> messages) {
    return new DataStream<>(
        messages.getExecutionEnvironment(),
        new PartitionTransformation<>(messages.getTransformation(), new ByWorker()));
  }

  /** A scheduler may run fewer subtasks than there are workers. */
  @Override
  public int selectChannel(SerializationDelegate<StreamRecord<Tuple2<Integer, byte[]>>> record) {
    return record.getInstance().getValue().f0 % numberOfChannels;
  }

  @Override
  public StreamPartitioner<Tuple2<Integer, byte[]>> copy() {
    return new ByWorker();
  }

  @Override
  public SubtaskStateMapper getDownstreamSubtaskStateMapper() {
    return SubtaskStateMapper.FULL;
  }

  @Override
  public boolean isPointwise() {
    return false;
  }

  @Override
  public String toString() {
    return "BY_WORKER";
  }
}
