package io.lanceindexer.flink.internal.sink;

import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.runtime.execution.Environment;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.table.data.RowData;
import org.apache.flink.types.RowKind;
import org.jspecify.annotations.Nullable;

/**
 * Decides what an {@code UPDATE_BEFORE} means from the row after it: nothing if that has the same
 * key, and else a delete. It goes on undecided, to {@link OpenUpdates}, if a barrier follows it, or
 * if a barrier may yet come before its other half.
 *
 * <p>In the latter case a {@code DELETE} goes on undecided too: SQL's aggregates, outer joins and
 * materializer make a delete and an insert of an update's halves.
 */
@SuppressWarnings("NullAway.Init") // Flink calls open.
final class UpdatePairs extends AbstractStreamOperator<RowData>
    implements OneInputStreamOperator<RowData, RowData>, BoundedOneInput {
  private static final long serialVersionUID = 1L;

  private final PrimaryKey key;
  private transient TypeSerializer<RowData> rows;
  private transient @Nullable RowData before;

  /** Whether a barrier can come between two rows that their source sent at once. */
  private transient boolean overtaken;

  UpdatePairs(PrimaryKey key) {
    this.key = key;
  }

  @Override
  public void open() throws Exception {
    super.open();
    rows = getOperatorConfig().getTypeSerializerIn(0, getUserCodeClassloader());
    // An exchange can put other senders' rows between the halves, and only an unaligned barrier
    // too.
    Environment task = getContainingTask().getEnvironment();
    overtaken =
        task.getAllInputGates().length > 0
            && task.getJobConfiguration().get(CheckpointingOptions.ENABLE_UNALIGNED);
  }

  @Override
  public void processElement(StreamRecord<RowData> record) {
    RowData row = record.getValue();
    if (before != null && key.identity(key.of(before)).equals(key.identity(key.of(row)))) {
      before = null;
    }
    release(overtaken ? RowKind.UPDATE_BEFORE : RowKind.DELETE);
    if (row.getRowKind() == RowKind.UPDATE_BEFORE) {
      before = rows.copy(row);
    } else if (overtaken && row.getRowKind() == RowKind.DELETE) {
      // Not paired here, because it must still delete if the gate skips the row after it.
      before = rows.copy(row);
      release(RowKind.UPDATE_BEFORE);
    } else {
      output.collect(record);
    }
  }

  @Override
  public void prepareSnapshotPreBarrier(long checkpointId) {
    release(RowKind.UPDATE_BEFORE);
  }

  @Override
  public void endInput() {
    release(RowKind.DELETE);
  }

  private void release(RowKind kind) {
    if (before != null) {
      before.setRowKind(kind);
      output.collect(new StreamRecord<>(before));
      before = null;
    }
  }
}
