package io.lanceindexer.flink.internal.sink;

import io.lanceindexer.internal.append.Checkpoint;
import io.lanceindexer.internal.append.Ticket;
import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.util.UUID;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.core.memory.DataOutputSerializer;

/** Savepoints hold this form, also within appends, so every version of it must stay readable. */
final class CheckpointSerializer implements SimpleVersionedSerializer<Checkpoint> {
  private static final int VERSION = 1;

  @Override
  public int getVersion() {
    return VERSION;
  }

  @Override
  public byte[] serialize(Checkpoint checkpoint) throws IOException {
    DataOutputSerializer out = new DataOutputSerializer(64);
    write(checkpoint, out);
    return out.getCopyOfBuffer();
  }

  @Override
  public Checkpoint deserialize(int version, byte[] bytes) throws IOException {
    requireKnown(version, VERSION);
    return read(new DataInputDeserializer(bytes));
  }

  static void requireKnown(int version, int newest) throws IOException {
    if (version > newest) {
      throw new IOException(
          "the state of the Lance sink has version " + version + "; use a newer lance-indexer");
    }
  }

  static void write(Checkpoint checkpoint, DataOutput out) throws IOException {
    write(checkpoint.job, out);
    out.writeLong(checkpoint.id);
    out.writeBoolean(checkpoint.previous != null);
    if (checkpoint.previous != null) {
      write(checkpoint.previous, out);
    }
  }

  static void write(Ticket ticket, DataOutput out) throws IOException {
    write(ticket.series, out);
    out.writeLong(ticket.number);
  }

  static void write(UUID uuid, DataOutput out) throws IOException {
    out.writeLong(uuid.getMostSignificantBits());
    out.writeLong(uuid.getLeastSignificantBits());
  }

  static Checkpoint read(DataInput in) throws IOException {
    return new Checkpoint(readUuid(in), in.readLong(), in.readBoolean() ? readTicket(in) : null);
  }

  static Ticket readTicket(DataInput in) throws IOException {
    return new Ticket(readUuid(in), in.readLong());
  }

  static UUID readUuid(DataInput in) throws IOException {
    return new UUID(in.readLong(), in.readLong());
  }
}
