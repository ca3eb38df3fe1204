package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.Block;
import io.lanceindexer.LanceIndexerException;
import io.lanceindexer.internal.engine.Exchange;
import io.lanceindexer.internal.engine.Worker;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** What one worker has received for one round. */
final class Inbox implements AutoCloseable {
  final Exchange blocks;
  final List<byte[]> results = new ArrayList<>();
  private @Nullable Assignment assignment;
  private Outcome outcome = Outcome.SUCCESS;
  private int sendersLeft;

  Inbox(Worker worker, int senders) {
    blocks = worker.newExchange();
    sendersLeft = senders;
  }

  void receive(Serializable body) {
    if (body instanceof Assignment) {
      assignment = (Assignment) body;
    } else if (body instanceof Block) {
      keep((Block) body);
    } else if (body instanceof byte[]) {
      results.add((byte[]) body);
    } else {
      sendersLeft--;
      outcome = outcome.failed() ? outcome : (Outcome) body;
    }
  }

  private void keep(Block block) {
    try {
      if (!outcome.failed()) {
        blocks.put(block.bytes());
      }
    } catch (LanceIndexerException e) {
      outcome = new Outcome(e);
    }
  }

  /** Whether every worker of the operator before is done. */
  boolean isComplete() {
    return sendersLeft == 0;
  }

  /** The first failure so far, of this worker or one before it. */
  Outcome outcome() {
    return outcome;
  }

  Assignment assignment() {
    return Objects.requireNonNull(assignment, "an assignment is passed on whatever the outcome");
  }

  @Override
  public void close() {
    blocks.close();
  }
}
