package io.lanceindexer.flink.internal.upkeep;

import java.io.IOException;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.util.UUID;
import org.apache.flink.util.InstantiationUtil;

/**
 * What one operator sends to a worker of the next: an {@link Assignment}, a block or a result, and
 * last of all an {@link Outcome}.
 *
 * <p>Flink aligns checkpoints on the edges behind a sink's writers, so no checkpoint holds one.
 */
final class Message implements Serializable {
  private static final long serialVersionUID = 1L;

  final UUID round;
  final Serializable body;

  Message(UUID round, Serializable body) {
    this.round = round;
    this.body = body;
  }

  byte[] toBytes() {
    try {
      return InstantiationUtil.serializeObject(this);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  static Message fromBytes(byte[] bytes) {
    try {
      return InstantiationUtil.deserializeObject(bytes, Message.class.getClassLoader());
    } catch (IOException | ClassNotFoundException e) {
      throw new IllegalStateException("a message of index upkeep is damaged", e);
    }
  }
}
