package io.lanceindexer.flink.internal.sink;

import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.table.data.RowData;
import org.apache.flink.types.RowKind;
import org.jspecify.annotations.Nullable;

/**
 * Decides what an {@code UPDATE_BEFORE} means from the row after it: nothing if that has the same
 * key, and else a delete. One that a barrier follows goes on undecided, to {@link OpenUpdates}.
 */
@SuppressWarnings("NullAway.Init") // Flink calls open.
final class UpdatePairs extends AbstractStreamOperator<RowData>
    implements OneInputStreamOperator<RowData, RowData>, BoundedOneInput {
  private static final long serialVersionUID = 1L;

  private final PrimaryKey key;
  private transient TypeSerializer<RowData> rows;
  private transient @Nullable RowData before;

  UpdatePairs(PrimaryKey key) {
    this.key = key;
  }

  @Override
  public void open() throws Exception {
    super.open();
    rows = getOperatorConfig().getTypeSerializerIn(0, getUserCodeClassloader());
  }

  @Override
  public void processElement(StreamRecord<RowData> record) {
    RowData row = record.getValue();
    if (before != null && key.identity(key.of(before)).equals(key.identity(key.of(row)))) {
      before = null;
    }
    release(RowKind.DELETE);
    if (row.getRowKind() == RowKind.UPDATE_BEFORE) {
      before = rows.copy(row);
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
