package io.lanceindexer.flink.internal.sink;

import io.lanceindexer.internal.append.Checkpoint;
import io.lanceindexer.internal.append.Ticket;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import org.apache.flink.api.common.typeutils.base.array.BytePrimitiveArraySerializer;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.core.memory.DataOutputSerializer;

/**
 * Savepoints hold this form, so every version of it must stay readable. Version 1 ends after the
 * parts.
 */
final class AppendSerializer implements SimpleVersionedSerializer<Append> {
  private static final int VERSION = 2;
  private static final UUID UNKNOWN_SUBMISSION = new UUID(0, 0);

  @Override
  public int getVersion() {
    return VERSION;
  }

  @Override
  public byte[] serialize(Append append) throws IOException {
    DataOutputSerializer out = new DataOutputSerializer(1024);
    CheckpointSerializer.write(append.ticket, out);
    out.writeBoolean(append.last);
    out.writeInt(append.parts.size());
    for (byte[] part : append.parts) {
      BytePrimitiveArraySerializer.INSTANCE.serialize(part, out);
    }
    out.writeBoolean(append.checkpoint != null);
    if (append.checkpoint != null) {
      CheckpointSerializer.write(append.checkpoint, out);
    }
    CheckpointSerializer.write(append.submission, out);
    return out.getCopyOfBuffer();
  }

  @Override
  public Append deserialize(int version, byte[] bytes) throws IOException {
    CheckpointSerializer.requireKnown(version, VERSION);
    DataInputDeserializer in = new DataInputDeserializer(bytes);
    Ticket ticket = CheckpointSerializer.readTicket(in);
    boolean last = in.readBoolean();
    List<byte[]> parts = new ArrayList<>();
    for (int left = in.readInt(); left > 0; left--) {
      parts.add(BytePrimitiveArraySerializer.INSTANCE.deserialize(in));
    }
    if (version == 1) {
      return new Append(ticket, parts, last, null, UNKNOWN_SUBMISSION);
    }
    Checkpoint checkpoint = in.readBoolean() ? CheckpointSerializer.read(in) : null;
    return new Append(ticket, parts, last, checkpoint, CheckpointSerializer.readUuid(in));
  }
}
