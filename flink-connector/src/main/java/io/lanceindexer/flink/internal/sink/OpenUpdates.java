package io.lanceindexer.flink.internal.sink;

import java.time.Duration;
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
 * Keeps checkpoints between the halves of an update from deleting the row. An {@code UPDATE_BEFORE}
 * waits here until its key changes again. It cannot wait for ever, because a filter that a row no
 * longer passes sends one alone.
 *
 * <p>They are held on the heap, as the writer holds its keys, and the state is touched only at
 * barriers. It has keys alone, so the job may gain columns.
 */
@SuppressWarnings("NullAway.Init") // Flink calls open.
final class OpenUpdates extends AbstractStreamOperator<RowData>
    implements OneInputStreamOperator<RowData, RowData>, BoundedOneInput {
  /** From the first barrier that a key waits through, to the one before which it is deleted. */
  private static final Duration WAIT = Duration.ofSeconds(30);

  private static final long serialVersionUID = 1L;

  private final PrimaryKey key;
  private transient RowDataSerializer keys;
  private transient ListState<RowData> state;
  private transient Set<Integer> hashesInState;

  /** By the identity of their keys. */
  private transient Map<List<@Nullable Object>, Half> waiting;

  OpenUpdates(PrimaryKey key) {
    this.key = key;
  }

  @Override
  public void open() throws Exception {
    super.open();
    keys = new RowDataSerializer(key.type);
    hashesInState = new HashSet<>();
    waiting = new HashMap<>();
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
    if (!waiting.isEmpty()) {
      waiting.remove(key.identity(key.of(row)));
    }
    if (row.getRowKind() == RowKind.UPDATE_BEFORE) {
      hold(key.of(row));
    } else {
      output.collect(record);
    }
  }

  private void hold(RowData view) {
    RowData copy = keys.toBinaryRow(view).copy();
    waiting.put(key.identity(copy), new Half(copy));
  }

  @Override
  public void prepareSnapshotPreBarrier(long checkpointId) throws Exception {
    long now = getProcessingTimeService().getCurrentProcessingTime();
    waiting.values().forEach(half -> half.due = Math.min(half.due, now + WAIT.toMillis()));
    deleteDueAndSave(now);
  }

  @Override
  public void endInput() throws Exception {
    deleteDueAndSave(Long.MAX_VALUE);
  }

  private void deleteDueAndSave(long now) throws Exception {
    for (int hash : hashesInState) {
      setCurrentKey(hash);
      state.clear();
    }
    hashesInState.clear();
    for (var open : waiting.entrySet()) {
      Half half = open.getValue();
      if (half.due <= now) {
        output.collect(new StreamRecord<>(key.deleteOf(half.key)));
      } else {
        int hash = open.getKey().hashCode();
        hashesInState.add(hash);
        setCurrentKey(hash);
        state.add(half.key);
      }
    }
    waiting.values().removeIf(half -> half.due <= now);
  }

  private static final class Half {
    final RowData key;
    long due = Long.MAX_VALUE;

    Half(RowData key) {
      this.key = key;
    }
  }
}
