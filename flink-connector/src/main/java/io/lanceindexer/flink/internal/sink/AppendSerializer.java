package io.lanceindexer.flink.internal.sink;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import org.apache.flink.api.common.typeutils.base.array.BytePrimitiveArraySerializer;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.core.memory.DataOutputSerializer;

/** Savepoints hold this form, so every version of it must stay readable. */
final class AppendSerializer implements SimpleVersionedSerializer<Append> {
  private static final int VERSION = 1;

  @Override
  public int getVersion() {
    return VERSION;
  }

  @Override
  public byte[] serialize(Append append) throws IOException {
    DataOutputSerializer out = new DataOutputSerializer(1024);
    out.writeLong(append.series.getMostSignificantBits());
    out.writeLong(append.series.getLeastSignificantBits());
    out.writeLong(append.number);
    out.writeBoolean(append.last);
    out.writeInt(append.parts.size());
    for (byte[] part : append.parts) {
      BytePrimitiveArraySerializer.INSTANCE.serialize(part, out);
    }
    return out.getCopyOfBuffer();
  }

  @Override
  public Append deserialize(int version, byte[] bytes) throws IOException {
    if (version != VERSION) {
      throw new IOException(
          "the state of the Lance sink has version " + version + "; use a newer lance-indexer");
    }
    DataInputDeserializer in = new DataInputDeserializer(bytes);
    UUID series = new UUID(in.readLong(), in.readLong());
    long number = in.readLong();
    boolean last = in.readBoolean();
    List<byte[]> parts = new ArrayList<>();
    for (int left = in.readInt(); left > 0; left--) {
      parts.add(BytePrimitiveArraySerializer.INSTANCE.deserialize(in));
    }
    return new Append(series, number, parts, last);
  }
}
