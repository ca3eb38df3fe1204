package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.Block;
import io.lanceindexer.BlockIterator;
import io.lanceindexer.Committed;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.LanceIndexerException;
import io.lanceindexer.PartitionResult;
import io.lanceindexer.Plan;
import io.lanceindexer.SegmentResult;
import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.internal.upkeep.Message.Done;
import io.lanceindexer.flink.internal.upkeep.Message.Work;
import io.lanceindexer.internal.Exchange;
import io.lanceindexer.internal.Stages;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One worker's share of one step of a round: what it has received, and its tasks. Split, partition
 * or segment {@code n} belongs to worker {@code n % workers}.
 */
final class Share implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(Share.class);

  /** The way to the workers of the next step. */
  @FunctionalInterface
  interface Outbox {
    void send(int worker, Serializable body) throws InterruptedException;
  }

  private final DistributedIndexBuilder table;
  private final int worker;
  private final int workers;
  private final Exchange blocks;
  private final List<PartitionResult> partitions = new ArrayList<>();
  private final List<SegmentResult> segments = new ArrayList<>();
  private @Nullable Work work;
  private @Nullable String failure;
  private int sendersDone;

  Share(DistributedIndexBuilder table, TableSettings settings, int worker) {
    this.table = table;
    this.worker = worker;
    this.workers = settings.workers();
    this.blocks = Stages.of(table).newExchange(settings.taskMemoryBudget() / 2);
  }

  void receive(Serializable body) {
    if (body instanceof Work) {
      work = (Work) body;
    } else if (body instanceof Block) {
      keep((Block) body);
    } else if (body instanceof PartitionResult) {
      partitions.add((PartitionResult) body);
    } else if (body instanceof SegmentResult) {
      segments.add((SegmentResult) body);
    } else {
      sendersDone++;
      failure = failure == null ? ((Done) body).failure : failure;
    }
  }

  private void keep(Block block) {
    try {
      if (failure == null) {
        blocks.put(block);
      }
    } catch (LanceIndexerException e) {
      failure = e.toString();
    }
  }

  int sendersDone() {
    return sendersDone;
  }

  /** The first failure so far in this round, of this worker or one before it. */
  @Nullable String failure() {
    return failure;
  }

  Work work() {
    return Objects.requireNonNull(work, "a sender passes the work on before it is done");
  }

  void run(Step step, Outbox next) throws InterruptedException {
    switch (step) {
      case SPLIT:
        split(next);
        break;
      case BUILD:
        build(next);
        break;
      case MERGE:
        merge(next);
        break;
      case COMMIT:
        commit();
        break;
    }
  }

  private void split(Outbox next) throws InterruptedException {
    for (int split : mine(work().remaining.splits())) {
      try (BlockIterator cut = table.split(work().plan, split)) {
        while (cut.hasNext()) {
          Block block = cut.next();
          if (work().remaining.needs(block.partition())) {
            next.send(block.partition() % workers, block);
          }
        }
      }
    }
  }

  private void build(Outbox next) throws InterruptedException {
    Plan plan = work().plan;
    for (int segment : work().remaining.segments()) {
      for (int partition : mine(plan.partitionsOf(segment))) {
        if (work().remaining.needs(partition)) {
          next.send(
              segment % workers,
              plan.splitCount() == 0
                  ? table.buildDistributedIndex(plan, partition)
                  : blocks.build(plan, partition));
        }
      }
    }
  }

  private void merge(Outbox next) throws InterruptedException {
    partitions.addAll(work().remaining.built());
    for (int segment : mine(work().remaining.segments())) {
      next.send(0, table.mergeMetadata(work().plan, segment, partitions));
    }
  }

  private void commit() {
    segments.addAll(work().remaining.merged());
    Committed committed = table.commitIndex(work().plan, segments);
    LOG.info("Indexed {} rows for {}", committed.rows(), committed.name());
  }

  private List<Integer> mine(List<Integer> numbers) {
    return numbers.stream().filter(n -> n % workers == worker).collect(Collectors.toList());
  }

  @Override
  public void close() {
    blocks.close();
  }
}
