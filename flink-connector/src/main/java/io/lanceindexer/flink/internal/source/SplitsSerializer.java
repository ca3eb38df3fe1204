package io.lanceindexer.flink.internal.source;

import io.lanceindexer.internal.query.ReadPlan;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.common.typeutils.base.array.BytePrimitiveArraySerializer;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.core.memory.DataOutputSerializer;
import org.apache.flink.types.StringValue;

/**
 * Writes splits of one plan, and that plan once. Savepoints hold this form, so every version of it
 * must stay readable.
 */
final class SplitsSerializer implements SimpleVersionedSerializer<List<ScanSplit>> {
  private static final int VERSION = 1;

  @Override
  public int getVersion() {
    return VERSION;
  }

  @Override
  public byte[] serialize(List<ScanSplit> splits) throws IOException {
    DataOutputSerializer out = new DataOutputSerializer(1024);
    out.writeInt(splits.size());
    if (!splits.isEmpty()) {
      StringValue.writeString(splits.get(0).query, out);
      write(splits.get(0).plan, out);
    }
    for (ScanSplit split : splits) {
      out.writeInt(split.task);
      out.writeLong(split.rowsSent);
    }
    return out.getCopyOfBuffer();
  }

  @Override
  public List<ScanSplit> deserialize(int version, byte[] bytes) throws IOException {
    if (version > VERSION) {
      throw new IOException(
          "the state of the Lance source has version " + version + "; use a newer lance-indexer");
    }
    DataInputDeserializer in = new DataInputDeserializer(bytes);
    int count = in.readInt();
    List<ScanSplit> splits = new ArrayList<>();
    if (count > 0) {
      String query = StringValue.readString(in);
      ReadPlan plan = readPlan(in);
      while (splits.size() < count) {
        splits.add(new ScanSplit(query, plan, in.readInt(), in.readLong()));
      }
    }
    return splits;
  }

  private static void write(ReadPlan plan, DataOutputSerializer out) throws IOException {
    out.writeInt(plan.columns().size());
    for (String column : plan.columns()) {
      StringValue.writeString(column, out);
    }
    BytePrimitiveArraySerializer.INSTANCE.serialize(plan.version(), out);
    BytePrimitiveArraySerializer.INSTANCE.serialize(plan.bytes(), out);
  }

  private static ReadPlan readPlan(DataInputDeserializer in) throws IOException {
    List<String> columns = new ArrayList<>();
    for (int left = in.readInt(); left > 0; left--) {
      columns.add(StringValue.readString(in));
    }
    byte[] version = BytePrimitiveArraySerializer.INSTANCE.deserialize(in);
    byte[] plan = BytePrimitiveArraySerializer.INSTANCE.deserialize(in);
    return ReadPlan.restored(version, columns, plan);
  }

  /** Writes a split as a list of one. */
  SimpleVersionedSerializer<ScanSplit> ofOne() {
    return new SimpleVersionedSerializer<>() {
      @Override
      public int getVersion() {
        return VERSION;
      }

      @Override
      public byte[] serialize(ScanSplit split) throws IOException {
        return SplitsSerializer.this.serialize(List.of(split));
      }

      @Override
      public ScanSplit deserialize(int version, byte[] bytes) throws IOException {
        return SplitsSerializer.this.deserialize(version, bytes).get(0);
      }
    };
  }
}
