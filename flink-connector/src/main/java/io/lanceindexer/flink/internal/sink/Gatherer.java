package io.lanceindexer.flink.internal.sink;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import org.apache.flink.runtime.state.StateInitializationContext;
import org.apache.flink.streaming.api.connector.sink2.CommittableMessage;
import org.apache.flink.streaming.api.connector.sink2.CommittableWithLineage;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * Makes one {@link Append} of the writers' parts before each barrier, so it needs no state.
 *
 * <p>With checkpoints, each start of this operator begins a new series. A checkpoint's number would
 * not do as an identity: a job that is rewound uses the same numbers for other rows. Without
 * checkpoints there is one append with all rows, and every attempt at it must have the same
 * identity, because Flink may run the writers again after the commit.
 */
final class Gatherer extends AbstractStreamOperator<CommittableMessage<Append>>
    implements OneInputStreamOperator<CommittableMessage<byte[]>, CommittableMessage<Append>>,
        BoundedOneInput {
  private static final long serialVersionUID = 1L;

  private final boolean checkpointed;
  private final ArrayList<byte[]> parts = new ArrayList<>();

  /** Drawn at submission, because a highly available application always has the same job ID. */
  private UUID series = UUID.randomUUID();

  private long appends;
  private long lastCheckpointId;

  Gatherer(boolean checkpointed) {
    this.checkpointed = checkpointed;
  }

  @Override
  public void initializeState(StateInitializationContext context) throws Exception {
    super.initializeState(context);
    lastCheckpointId = context.getRestoredCheckpointId().orElse(0);
    String job = series + "/" + getRuntimeContext().getJobInfo().getJobId();
    series = checkpointed ? UUID.randomUUID() : UUID.nameUUIDFromBytes(job.getBytes(UTF_8));
  }

  @Override
  public void processElement(StreamRecord<CommittableMessage<byte[]>> record) {
    if (record.getValue() instanceof CommittableWithLineage) {
      parts.add(((CommittableWithLineage<byte[]>) record.getValue()).getCommittable());
    }
  }

  @Override
  public void prepareSnapshotPreBarrier(long checkpointId) {
    lastCheckpointId = checkpointId;
    // Without checkpoints the barrier is a savepoint's, whose parts must not share that identity.
    if (!parts.isEmpty()) {
      emit(checkpointId, checkpointed ? series : UUID.randomUUID(), false);
    }
  }

  @Override
  public void endInput() {
    emit(lastCheckpointId + 1, series, checkpointed);
  }

  private void emit(long checkpointId, UUID identity, boolean last) {
    Append append = new Append(identity, ++appends, List.copyOf(parts), last);
    parts.clear();
    output.collect(new StreamRecord<>(SinkOfLine.summaryOfOne(checkpointId)));
    output.collect(new StreamRecord<>(new CommittableWithLineage<>(append, checkpointId, 0)));
  }
}
