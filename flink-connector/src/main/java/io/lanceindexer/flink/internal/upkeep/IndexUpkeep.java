package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.CancelledException;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.IndexInfo;
import io.lanceindexer.IndexState;
import io.lanceindexer.LanceIndexerException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.TooFewRowsException;
import java.io.Serializable;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.stream.Collectors;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The indexes of one sink, and the operators that keep them current.
 *
 * <p>A planner starts a job for each index that is due, and the operators of the {@link Step}s
 * schedule its rounds. They work on background threads and have no state, so checkpoints pass
 * through them at once. The table is the state: the next job finds whatever an earlier one left
 * undone.
 */
public final class IndexUpkeep implements Serializable {
  private static final long serialVersionUID = 1L;
  private static final Logger LOG = LoggerFactory.getLogger(IndexUpkeep.class);
  private static final int CATCH_UP_ATTEMPTS = 3;
  private static final long CATCH_UP_PAUSE_MILLIS = 300;

  /** Its workers share each round's tasks. */
  final TableSettings table;

  @SuppressWarnings("serial") // List.copyOf gives a serializable list.
  final List<KeptIndex> indexes;

  final long rows;
  final Duration interval;

  /** Upkeep that starts once {@code rows} rows are unindexed, or one has been for a while. */
  public IndexUpkeep(TableSettings table, List<KeptIndex> indexes, long rows, Duration interval) {
    this.table = table;
    this.indexes = List.copyOf(indexes);
    this.rows = rows;
    this.interval = interval;
  }

  /** What each index is created from. */
  public List<IndexConfig> configs() {
    return indexes.stream().map(index -> index.config).collect(Collectors.toList());
  }

  /** Adds the operators after a stream that has a record for each commit. */
  public <T> void follow(DataStream<T> commits, boolean checkpointed) {
    if (indexes.isEmpty()) {
      return;
    }
    TypeInformation<Tuple2<Integer, byte[]>> type =
        Types.TUPLE(Types.INT, Types.PRIMITIVE_ARRAY(Types.BYTE));
    Outcomes outcomes = new Outcomes();
    SingleOutputStreamOperator<Tuple2<Integer, byte[]>> messages =
        commits
            .filter(new SpillFolder<>())
            .name("Spill folder")
            .uid("spill-folder")
            .global()
            .transform("Index plan", type, new Planner<T>(this, outcomes, checkpointed))
            .uid("index-plan")
            .forceNonParallel();
    for (Step step : Step.values()) {
      if (checkpointed) {
        // Otherwise the last message of each step waits for Flink's flush timer.
        messages.setBufferTimeout(0);
      }
      String name = step.name().toLowerCase(Locale.ROOT);
      messages =
          ByWorker.route(messages)
              .transform(
                  "Index " + name, type, new StepOperator(this, step, outcomes, checkpointed))
              .uid("index-" + name)
              .setParallelism(step.workers(table));
    }
  }

  /**
   * Indexes whatever is left at the end of the input, on this machine's threads.
   *
   * <p>A failure is only logged. The rows are committed, and a failed job invites a second run.
   */
  public void catchUp() throws InterruptedException {
    catchUp(SpillFolder.ofThisProcess());
  }

  void catchUp(String spillFolder) throws InterruptedException {
    if (indexes.isEmpty()) {
      return;
    }
    TableSettings local =
        table
            .workers(localThreads())
            .memoryBudget(4 * table.taskMemoryBudget())
            .spillFolder(spillFolder);
    try (DistributedIndexBuilder builder = local.open()) {
      for (KeptIndex index : indexes) {
        catchUp(builder, index);
      }
    }
  }

  /** How many tasks one operator may run on its own machine. */
  int localThreads() {
    return Math.min(table.workers(), Runtime.getRuntime().availableProcessors());
  }

  private static void catchUp(DistributedIndexBuilder builder, KeptIndex index)
      throws InterruptedException {
    // A build may only finish an earlier run's plan, and other jobs may keep adding rows.
    int builds = 0;
    int failures = 0;
    while (builds < CATCH_UP_ATTEMPTS) {
      try {
        Optional<IndexInfo> info = index.findIn(builder.list());
        if (info.isPresent() && info.get().state() == IndexState.CURRENT) {
          return;
        }
        builder.execute(index.request(info.isPresent()));
        builds++;
      } catch (TooFewRowsException e) {
        LOG.warn("The input ended before index {} could be built: {}", index.name(), e.toString());
        return;
      } catch (CancelledException e) {
        throw e;
      } catch (LanceIndexerException e) {
        if (++failures == CATCH_UP_ATTEMPTS) {
          LOG.error("All rows are committed, but index {} lacks some", index.name(), e);
          return;
        }
        LOG.warn("Indexing for {} failed, and is tried again: {}", index.name(), e.toString());
        Thread.sleep(failures * CATCH_UP_PAUSE_MILLIS);
      }
    }
  }
}
