package io.lanceindexer.flink.internal.sink;

import static io.lanceindexer.flink.internal.sink.CommitTriggers.isCheckpointed;

import io.lanceindexer.Namespace;
import io.lanceindexer.NotFoundException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.internal.rows.ArrowSchemas;
import io.lanceindexer.flink.internal.upkeep.TableUpkeep;
import io.lanceindexer.internal.append.AppendTable;
import io.lanceindexer.internal.append.Setup;
import java.util.List;
import java.util.Map;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.api.connector.sink2.Committer;
import org.apache.flink.api.connector.sink2.CommitterInitContext;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.SupportsCommitter;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.metrics.groups.SinkWriterMetricGroup;
import org.apache.flink.streaming.api.connector.sink2.CommittableMessage;
import org.apache.flink.streaming.api.connector.sink2.CommittableMessageTypeInfo;
import org.apache.flink.streaming.api.connector.sink2.CommittableWithLineage;
import org.apache.flink.streaming.api.connector.sink2.SupportsPostCommitTopology;
import org.apache.flink.streaming.api.connector.sink2.SupportsPreCommitTopology;
import org.apache.flink.streaming.api.connector.sink2.SupportsPreWriteTopology;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;

/**
 * The Sink V2: a shuffle if there is a key, parallel writers, one aggregator, one active committer,
 * and then upkeep.
 *
 * <p>The committer's state is the appends that the table may not have yet. The aggregator's is the
 * job's last append.
 */
public final class AppendSink extends SinkOfLine
    implements SupportsPreWriteTopology<RowData>,
        SupportsPreCommitTopology<byte[], Append>,
        SupportsCommitter<Append>,
        SupportsPostCommitTopology<Append> {
  private static final long serialVersionUID = 1L;

  final TableSettings table;
  final RowType rowType;
  final Setup setup;

  @SuppressWarnings("serial") // Map.copyOf gives a serializable map.
  private final Map<String, Integer> dimensions;

  private final PrimaryKey key;
  private final TableUpkeep upkeep;
  private final Submission submission;

  /** A sink for rows of {@code rowType}, where {@code dimensions} declares the vectors. */
  public AppendSink(
      TableSettings table,
      RowType rowType,
      Map<String, Integer> dimensions,
      PrimaryKey key,
      Setup setup,
      TableUpkeep upkeep,
      Submission submission) {
    this.table = table;
    this.rowType = rowType;
    this.dimensions = Map.copyOf(dimensions);
    this.key = key;
    this.setup = setup;
    this.upkeep = upkeep;
    this.submission = submission;
  }

  Schema schema() {
    return key.recordIn(ArrowSchemas.of(rowType, dimensions));
  }

  /** Refuses rows or indexes that do not fit the table. Changes nothing. */
  public void check() {
    byte[] schema = ArrowSchemas.toBytes(schema());
    try (AppendTable target = new AppendTable(table)) {
      if (table.branch().isPresent()) {
        // The job creates a missing table, but no branch.
        target.summary();
      }
      target.check(schema, upkeep.configs(), setup);
    }
    table.namespace().ifPresent(this::requireParent);
  }

  private void requireParent(Namespace namespace) {
    List<String> id = table.name().orElseThrow();
    List<String> parent = id.subList(0, id.size() - 1);
    if (!namespace.tableExists(id) && !namespace.namespaceExists(parent)) {
      throw new NotFoundException(
          "table "
              + table
              + " cannot be created: there is no namespace "
              + Namespace.formatName(parent));
    }
  }

  @Override
  SinkWriter<RowData> newWriter(SinkWriterMetricGroup metrics) {
    return new RowWriter(table, rowType, schema(), key, metrics);
  }

  @Override
  public DataStream<RowData> addPreWriteTopology(DataStream<RowData> rows) {
    return key.isEmpty() ? rows : Changelog.shuffled(rows, key);
  }

  @Override
  public DataStream<CommittableMessage<Append>> addPreCommitTopology(
      DataStream<CommittableMessage<byte[]>> parts) {
    CommitTriggers.require(parts);
    return parts
        .global()
        .transform(
            "Aggregate",
            CommittableMessageTypeInfo.of(this::getCommittableSerializer),
            new PartAggregator(table, submission, isCheckpointed(parts)))
        // Savepoints know the operator by this name.
        .uid("gather")
        .forceNonParallel()
        // Flink gives the committer the writers' parallelism, so all but one subtask stay idle.
        .global();
  }

  @Override
  public Committer<Append> createCommitter(CommitterInitContext context) {
    return new AppendCommitter(table, upkeep, submission, context);
  }

  @Override
  public void addPostCommitTopology(DataStream<CommittableMessage<Append>> commits) {
    if (upkeep.isOff()) {
      return;
    }
    if (isCheckpointed(commits)) {
      // A checkpoint without rows is no reason to read the table.
      upkeep.follow(commits.filter(AppendSink::hasRows).name("With rows").uid("with-rows"), true);
    } else {
      upkeep.follow(commits, false);
    }
  }

  @Override
  public SimpleVersionedSerializer<byte[]> getWriteResultSerializer() {
    return new PartSerializer();
  }

  @Override
  public SimpleVersionedSerializer<Append> getCommittableSerializer() {
    return new AppendSerializer();
  }

  private static boolean hasRows(CommittableMessage<Append> message) {
    return message instanceof CommittableWithLineage
        && !((CommittableWithLineage<Append>) message).getCommittable().parts.isEmpty();
  }
}
