package io.lanceindexer.flink.internal.sink;

import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.internal.rows.ArrowSchemas;
import io.lanceindexer.flink.internal.upkeep.IndexUpkeep;
import io.lanceindexer.internal.append.AppendTable;
import java.util.Map;
import org.apache.flink.api.connector.sink2.Committer;
import org.apache.flink.api.connector.sink2.CommitterInitContext;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.SupportsCommitter;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.metrics.groups.SinkWriterMetricGroup;
import org.apache.flink.streaming.api.connector.sink2.CommittableMessage;
import org.apache.flink.streaming.api.connector.sink2.CommittableMessageTypeInfo;
import org.apache.flink.streaming.api.connector.sink2.SupportsPostCommitTopology;
import org.apache.flink.streaming.api.connector.sink2.SupportsPreCommitTopology;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;

/**
 * The Sink V2: parallel writers, one gatherer, one working committer, and then index upkeep.
 *
 * <p>Only the committer has state: the appends that checkpoints hold and the table may not have
 * yet.
 */
public final class AppendSink extends SinkOfLine
    implements SupportsPreCommitTopology<byte[], Append>,
        SupportsCommitter<Append>,
        SupportsPostCommitTopology<Append> {
  private static final long serialVersionUID = 1L;

  private final TableSettings table;
  private final RowType rowType;

  @SuppressWarnings("serial") // Map.copyOf gives a serializable map.
  private final Map<String, Integer> dimensions;

  private final IndexUpkeep upkeep;

  /** A sink for rows of {@code rowType}, where {@code dimensions} declares the vectors. */
  public AppendSink(
      TableSettings table, RowType rowType, Map<String, Integer> dimensions, IndexUpkeep upkeep) {
    this.table = table;
    this.rowType = rowType;
    this.dimensions = Map.copyOf(dimensions);
    this.upkeep = upkeep;
  }

  /** Refuses rows or indexes that do not fit the table. Changes nothing. */
  public void check() {
    byte[] schema = ArrowSchemas.toBytes(ArrowSchemas.of(rowType, dimensions));
    try (AppendTable target = new AppendTable(table)) {
      target.check(schema, upkeep.configs());
    }
  }

  @Override
  SinkWriter<RowData> newWriter(SinkWriterMetricGroup metrics) {
    return new RowWriter(table, rowType, ArrowSchemas.of(rowType, dimensions), metrics);
  }

  @Override
  public DataStream<CommittableMessage<Append>> addPreCommitTopology(
      DataStream<CommittableMessage<byte[]>> parts) {
    return parts
        .global()
        .transform(
            "Gather",
            CommittableMessageTypeInfo.of(this::getCommittableSerializer),
            new Gatherer(isCheckpointed(parts)))
        .uid("gather")
        .forceNonParallel()
        // Flink gives the committer the writers' parallelism, so all but one subtask stay idle.
        .global();
  }

  @Override
  public Committer<Append> createCommitter(CommitterInitContext context) {
    return new AppendCommitter(table, upkeep, context.metricGroup());
  }

  @Override
  public void addPostCommitTopology(DataStream<CommittableMessage<Append>> commits) {
    upkeep.follow(commits, isCheckpointed(commits));
  }

  @Override
  public SimpleVersionedSerializer<byte[]> getWriteResultSerializer() {
    return new PartSerializer();
  }

  @Override
  public SimpleVersionedSerializer<Append> getCommittableSerializer() {
    return new AppendSerializer();
  }

  /** By the time Flink asks for the topologies, it has turned checkpoints off for a batch job. */
  private static boolean isCheckpointed(DataStream<?> stream) {
    return stream.getExecutionEnvironment().getCheckpointConfig().isCheckpointingEnabled();
  }
}
