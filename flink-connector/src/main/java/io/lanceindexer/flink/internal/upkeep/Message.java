package io.lanceindexer.flink.internal.upkeep;

import java.io.IOException;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.util.UUID;
import org.apache.flink.util.InstantiationUtil;

/**
 * What one step sends to a worker of the next: an {@link Assignment}, a block or a result, and last
 * of all an {@link Outcome}.
 *
 * <p>Flink aligns checkpoints on the edges behind a sink's writers, so no checkpoint holds one.
 */
final class Message implements Serializable {
  private static final long serialVersionUID = 1L;

  final UUID job;
  final String index;
  final Serializable body;

  Message(UUID job, String index, Serializable body) {
    this.job = job;
    this.index = index;
    this.body = body;
  }

  /** Another message of the same job. */
  Message with(Serializable otherBody) {
    return new Message(job, index, otherBody);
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
