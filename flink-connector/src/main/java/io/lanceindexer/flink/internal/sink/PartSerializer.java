package io.lanceindexer.flink.internal.sink;

import org.apache.flink.core.io.SimpleVersionedSerializer;

/** A writer's part carries its own version and checksum, which the native library checks. */
final class PartSerializer implements SimpleVersionedSerializer<byte[]> {
  @Override
  public int getVersion() {
    return 1;
  }

  @Override
  public byte[] serialize(byte[] part) {
    return part;
  }

  @Override
  public byte[] deserialize(int version, byte[] bytes) {
    return bytes;
  }
}
