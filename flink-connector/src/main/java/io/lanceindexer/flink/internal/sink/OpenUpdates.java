package io.lanceindexer.flink.internal.sink;

import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.RowDataSerializer;
import org.apache.flink.types.RowKind;
import org.jspecify.annotations.Nullable;

/**
 * Keeps a checkpoint between the halves of an update from deleting the row. An {@code
 * UPDATE_BEFORE} waits here through one barrier, and becomes a delete before the next unless its
 * key has changed again.
 *
 * <p>Each upstream subtask sends at most one for each barrier, so they are held on the heap, and
 * the state is touched only at barriers. It has keys alone, so the job may gain columns.
 */
@SuppressWarnings("NullAway.Init") // Flink calls open.
final class OpenUpdates extends AbstractStreamOperator<RowData>
    implements OneInputStreamOperator<RowData, RowData>, BoundedOneInput {
  private static final long serialVersionUID = 1L;

  private final PrimaryKey key;
  private transient RowDataSerializer keys;
  private transient ListState<RowData> state;
  private transient Set<Integer> hashesInState;

  // The keys that came since the last barrier, and before it, by their identity.
  private transient Map<List<@Nullable Object>, RowData> recent;
  private transient Map<List<@Nullable Object>, RowData> due;

  OpenUpdates(PrimaryKey key) {
    this.key = key;
  }

  @Override
  public void open() throws Exception {
    super.open();
    keys = new RowDataSerializer(key.type);
    hashesInState = new HashSet<>();
    recent = new HashMap<>();
    due = new HashMap<>();
    ListStateDescriptor<RowData> descriptor = new ListStateDescriptor<>("keys-v1", keys);
    state = getPartitionedState(descriptor);
    this.<Integer>getKeyedStateBackend()
        .applyToAllKeys(
            VoidNamespace.INSTANCE,
            VoidNamespaceSerializer.INSTANCE,
            descriptor,
            (hash, restored) -> {
              hashesInState.add(hash);
              restored.get().forEach(this::hold);
            });
  }

  @Override
  public void processElement(StreamRecord<RowData> record) {
    RowData row = record.getValue();
    if (!recent.isEmpty() || !due.isEmpty()) {
      List<@Nullable Object> identity = key.identity(key.of(row));
      recent.remove(identity);
      due.remove(identity);
    }
    if (row.getRowKind() == RowKind.UPDATE_BEFORE) {
      hold(key.of(row));
    } else {
      output.collect(record);
    }
  }

  private void hold(RowData view) {
    RowData copy = keys.toBinaryRow(view).copy();
    recent.put(key.identity(copy), copy);
  }

  @Override
  public void prepareSnapshotPreBarrier(long checkpointId) throws Exception {
    advance();
  }

  @Override
  public void endInput() throws Exception {
    advance();
    advance();
  }

  private void advance() throws Exception {
    due.values().forEach(left -> output.collect(new StreamRecord<>(key.deleteOf(left))));
    due = recent;
    recent = new HashMap<>();
    for (int hash : hashesInState) {
      setCurrentKey(hash);
      state.clear();
    }
    hashesInState.clear();
    for (Map.Entry<List<@Nullable Object>, RowData> open : due.entrySet()) {
      int hash = open.getKey().hashCode();
      hashesInState.add(hash);
      setCurrentKey(hash);
      state.add(open.getValue());
    }
  }
}
