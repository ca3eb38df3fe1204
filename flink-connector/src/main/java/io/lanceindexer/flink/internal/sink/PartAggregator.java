package io.lanceindexer.flink.internal.sink;

import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.internal.storage.FileSystemSettings;
import io.lanceindexer.internal.append.Checkpoint;
import io.lanceindexer.internal.append.Ticket;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.typeutils.base.array.BytePrimitiveArraySerializer;
import org.apache.flink.runtime.state.StateInitializationContext;
import org.apache.flink.runtime.state.StateSnapshotContext;
import org.apache.flink.streaming.api.connector.sink2.CommittableMessage;
import org.apache.flink.streaming.api.connector.sink2.CommittableWithLineage;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.operators.util.SimpleVersionedListState;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.jspecify.annotations.Nullable;

/**
 * Makes one {@link Append} of the writers' parts before each barrier, even of none. So every
 * checkpoint gives the committer, when it is restored, an append to compare with the table. Its own
 * state is the job's identity and last append, which the next one must name.
 *
 * <p>With checkpoints, each start of this operator begins a new series. A checkpoint's id would not
 * do as an identity: a job that is rewound uses the same ids for other rows. Without checkpoints
 * there is one append with all rows, and every attempt at it must have the same identity, because
 * Flink may run the writers again after the commit.
 */
@SuppressWarnings("NullAway.Init") // Flink calls initializeState.
final class PartAggregator extends AbstractStreamOperator<CommittableMessage<Append>>
    implements OneInputStreamOperator<CommittableMessage<byte[]>, CommittableMessage<Append>>,
        BoundedOneInput {
  private static final long serialVersionUID = 1L;

  private final TableSettings table;
  private final Submission submission;
  private final boolean checkpointed;
  private final ArrayList<byte[]> parts = new ArrayList<>();

  private transient ListState<Checkpoint> state;
  private transient UUID submissionId;
  private transient UUID job;
  private transient UUID series;
  private transient @Nullable Ticket previous;
  private long lastCheckpointId;
  private boolean hasSeenPart;
  private boolean ended;

  PartAggregator(TableSettings table, Submission submission, boolean checkpointed) {
    this.table = table;
    this.submission = submission;
    this.checkpointed = checkpointed;
  }

  @Override
  public void initializeState(StateInitializationContext context) throws Exception {
    super.initializeState(context);
    requireFileSystemSettings();

    lastCheckpointId = context.getRestoredCheckpointId().orElse(0);
    submissionId = submission.id(getRuntimeContext().getJobInfo());
    series = checkpointed ? UUID.randomUUID() : submissionId;
    // A failover before the first checkpoint keeps the identity, which a savepoint may have by now.
    job = submissionId;
    ListStateDescriptor<byte[]> descriptor =
        new ListStateDescriptor<>("checkpoint", BytePrimitiveArraySerializer.INSTANCE);
    state =
        new SimpleVersionedListState<>(
            context.getOperatorStateStore().getListState(descriptor), new CheckpointSerializer());
    for (Checkpoint restored : state.get()) {
      job = restored.job;
      previous = restored.previous;
    }
  }

  /**
   * Flink shows its task manager's configuration to operators, but not to writers or committers.
   */
  private void requireFileSystemSettings() {
    FileSystemSettings.requireApplied(
        table, getContainingTask().getEnvironment().getTaskManagerInfo().getConfiguration());
  }

  @Override
  public void processElement(StreamRecord<CommittableMessage<byte[]>> record) {
    if (record.getValue() instanceof CommittableWithLineage) {
      if (!hasSeenPart) {
        // Until a writer has created the table, its catalog may not say in which store it is.
        requireFileSystemSettings();
        hasSeenPart = true;
      }
      parts.add(((CommittableWithLineage<byte[]>) record.getValue()).getCommittable());
    }
  }

  @Override
  public void prepareSnapshotPreBarrier(long checkpointId) {
    lastCheckpointId = checkpointId;
    if (!ended) {
      // Without checkpoints the barrier is a savepoint's, whose parts must not share that identity.
      emit(checkpointId, checkpointed ? series : UUID.randomUUID(), false);
    }
  }

  @Override
  public void snapshotState(StateSnapshotContext context) throws Exception {
    super.snapshotState(context);
    state.update(List.of(new Checkpoint(job, context.getCheckpointId(), previous)));
  }

  @Override
  public void endInput() {
    ended = true;
    emit(lastCheckpointId + 1, series, true);
  }

  private void emit(long checkpointId, UUID identity, boolean endsInput) {
    Ticket ticket = new Ticket(identity, previous == null ? 1 : previous.number + 1);
    // A job that has no state to restore would only crowd others out of the table's record.
    boolean restorable = checkpointed || lastCheckpointId > 0;
    Checkpoint checkpoint = restorable ? new Checkpoint(job, checkpointId, previous) : null;
    Append append = new Append(ticket, parts, endsInput && checkpointed, checkpoint, submissionId);
    if (!parts.isEmpty()) {
      previous = ticket;
    }
    parts.clear();
    output.collect(new StreamRecord<>(SinkOfLine.summaryOfOne(checkpointId)));
    output.collect(new StreamRecord<>(new CommittableWithLineage<>(append, checkpointId, 0)));
  }
}
