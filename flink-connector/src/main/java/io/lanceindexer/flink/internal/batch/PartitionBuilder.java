package io.lanceindexer.flink.internal.batch;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.TableSettings;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;

/** The end of a batch job: builds the partitions whose records reach it. */
@SuppressWarnings("NullAway.Init") // Flink calls open.
abstract class PartitionBuilder<T> extends AbstractStreamOperator<Void>
    implements OneInputStreamOperator<T, Void>, BoundedOneInput {
  private static final long serialVersionUID = 1L;

  private final TableSettings settings;
  transient DistributedIndexBuilder table;

  PartitionBuilder(TableSettings settings) {
    this.settings = settings;
  }

  @Override
  public void open() throws Exception {
    super.open();
    String[] folders =
        getContainingTask().getEnvironment().getIOManager().getSpillingDirectoriesPaths();
    table = settings.spillFolder(settings.spillFolder().orElse(folders[0])).open();
  }

  final void report(int partition, byte[] result) {
    BatchJob.report(getRuntimeContext(), Tuple2.of(partition, result));
  }

  @Override
  public void close() throws Exception {
    if (table != null) {
      table.close();
    }
    super.close();
  }
}
