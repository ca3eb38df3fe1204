package io.lanceindexer.flink.internal.batch;

import io.lanceindexer.TableSettings;
import io.lanceindexer.internal.engine.Exchange;
import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Worker;
import java.util.TreeSet;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/** Builds partitions from the blocks that the splits cut. */
@SuppressWarnings("NullAway.Init") // Flink calls open.
final class RunsBuilder extends PartitionBuilder<Tuple2<Integer, byte[]>> {
  private static final long serialVersionUID = 1L;

  private final Round round;
  private final TreeSet<Integer> partitions = new TreeSet<>();
  private transient Exchange blocks;

  RunsBuilder(TableSettings settings, Round round) {
    super(settings);
    this.round = round;
  }

  @Override
  public void open() throws Exception {
    super.open();
    blocks = Worker.of(table).newExchange();
  }

  @Override
  public void processElement(StreamRecord<Tuple2<Integer, byte[]>> record) {
    Tuple2<Integer, byte[]> block = record.getValue();
    partitions.add(block.f0);
    blocks.put(block.f1);
  }

  @Override
  public void endInput() {
    for (int partition : partitions) {
      report(partition, blocks.run(round, partition));
    }
  }

  @Override
  public void close() throws Exception {
    if (blocks != null) {
      blocks.close();
    }
    super.close();
  }
}
