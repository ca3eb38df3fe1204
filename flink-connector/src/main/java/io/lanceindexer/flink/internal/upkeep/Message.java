package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.Plan;
import io.lanceindexer.Remaining;
import java.io.IOException;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.util.UUID;
import org.apache.flink.util.InstantiationUtil;
import org.jspecify.annotations.Nullable;

/**
 * What one step of a round sends to a worker of the next: the {@link Work}, a block or a result,
 * and last of all {@link Done}.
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

  static Message fromBytes(byte[] bytes) throws IOException, ClassNotFoundException {
    return InstantiationUtil.deserializeObject(bytes, Message.class.getClassLoader());
  }

  /** What the round has to do. */
  static final class Work implements Serializable {
    private static final long serialVersionUID = 1L;

    final Plan plan;
    final Remaining remaining;

    Work(Plan plan, Remaining remaining) {
      this.plan = plan;
      this.remaining = remaining;
    }
  }

  /** One sender has nothing more for the round. */
  static final class Done implements Serializable {
    private static final long serialVersionUID = 1L;

    final @Nullable String failure;

    Done(@Nullable String failure) {
      this.failure = failure;
    }
  }
}
