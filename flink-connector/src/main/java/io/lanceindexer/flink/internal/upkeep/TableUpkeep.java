package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.CancelledException;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.IndexInfo;
import io.lanceindexer.IndexState;
import io.lanceindexer.LanceIndexerException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.TooFewRowsException;
import io.lanceindexer.flink.internal.upkeep.TaskOperator.Half;
import io.lanceindexer.internal.append.AppendTable;
import io.lanceindexer.internal.engine.Driver;
import io.lanceindexer.internal.engine.Engine;
import io.lanceindexer.internal.engine.Progress;
import io.lanceindexer.internal.engine.ThreadPoolEngine;
import io.lanceindexer.internal.engine.Worker;
import java.io.Serializable;
import java.util.List;
import java.util.UUID;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The operators that keep a sink's table compact and its indexes current.
 *
 * <p>A planner starts the jobs that are due, and two operators run the splits and the tasks of a
 * round. With checkpoints, the results return to the planner, so those two serve any number of
 * rounds. Without, Flink may run one operator after the other, so the graph repeats them.
 *
 * <p>All work on background threads and have no state, so checkpoints pass through them at once.
 * The table is the state: the next job finds whatever an earlier one left undone.
 */
public final class TableUpkeep implements Serializable {
  private static final long serialVersionUID = 1L;
  private static final Logger LOG = LoggerFactory.getLogger(TableUpkeep.class);
  private static final TypeInformation<Tuple2<Integer, byte[]>> MESSAGES =
      Types.TUPLE(Types.INT, Types.PRIMITIVE_ARRAY(Types.BYTE));

  /** A compaction, a training, a build and two rounds of merging, with one to spare. */
  private static final int ROUNDS_WITHOUT_CHECKPOINTS = 6;

  private static final int CATCH_UP_PASSES = 3;
  private static final long CATCH_UP_PAUSE_MILLIS = 300;

  /** Its workers share each round's tasks. */
  final TableSettings table;

  final UpkeepRules rules;

  /** The upkeep of {@code table}. */
  public TableUpkeep(TableSettings table, UpkeepRules rules) {
    this.table = table;
    this.rules = rules;
  }

  /** What each index is created from. */
  public List<IndexConfig> configs() {
    return KeptIndex.configs(rules.indexes);
  }

  /** Whether there is nothing to keep up, and so no operator to add. */
  public boolean isOff() {
    return rules.askForNothing();
  }

  /** Adds the operators after a stream that has a record for each commit. */
  public <T> void follow(DataStream<T> commits, boolean checkpointed) {
    SingleOutputStreamOperator<Tuple2<Integer, byte[]>> planner =
        commits
            .filter(new SpillFolder<>())
            .name("Spill folder")
            .uid("spill-folder")
            .global()
            .transform("Index plan", MESSAGES, new Planner<T>(this, checkpointed))
            .uid("index-plan")
            .forceNonParallel();
    if (checkpointed) {
      SingleOutputStreamOperator<Void> last =
          addRound(planner, "", checkpointed)
              .flatMap(new Feedback.Return(), Types.VOID)
              .name("Upkeep return")
              .uid("upkeep-return")
              .forceNonParallel();
      String slot = "lance-indexer-upkeep-" + UUID.randomUUID();
      planner.getTransformation().setCoLocationGroupKey(slot);
      last.getTransformation().setCoLocationGroupKey(slot);
      return;
    }
    SingleOutputStreamOperator<Tuple2<Integer, byte[]>> rounds = planner;
    for (int round = 1; round <= ROUNDS_WITHOUT_CHECKPOINTS; round++) {
      Advance advance = new Advance(this, round == ROUNDS_WITHOUT_CHECKPOINTS);
      rounds =
          addRound(rounds, "-" + round, checkpointed)
              .transform("Upkeep advance-" + round, MESSAGES, advance)
              .uid("upkeep-advance-" + round)
              .forceNonParallel();
    }
  }

  private DataStream<Tuple2<Integer, byte[]>> addRound(
      SingleOutputStreamOperator<Tuple2<Integer, byte[]>> assignments,
      String suffix,
      boolean checkpointed) {
    SingleOutputStreamOperator<Tuple2<Integer, byte[]>> messages = assignments;
    for (Half half : Half.values()) {
      String name = (half == Half.SPLITS ? "splits" : "tasks") + suffix;
      messages =
          route(messages, checkpointed)
              .transform("Upkeep " + name, MESSAGES, new TaskOperator(this, half, checkpointed))
              .uid("upkeep-" + name)
              .setParallelism(table.workers());
    }
    return route(messages, checkpointed);
  }

  private static DataStream<Tuple2<Integer, byte[]>> route(
      SingleOutputStreamOperator<Tuple2<Integer, byte[]>> messages, boolean checkpointed) {
    if (checkpointed) {
      // Otherwise the last message of each operator waits for Flink's flush timer.
      messages.setBufferTimeout(0);
    }
    return ByWorker.route(messages);
  }

  /** Runs rounds on as many threads as one operator may have on its machine. */
  Driver localDriver(DistributedIndexBuilder builder) {
    Worker worker = Worker.of(builder);
    int threads = Math.min(table.workers(), Runtime.getRuntime().availableProcessors());
    Engine pool = new ThreadPoolEngine(worker, threads, table.taskMemoryBudget() / 2);
    return new Driver(worker, pool, Progress.NONE);
  }

  /**
   * Does whatever is left at the end of the input, on this machine's threads.
   *
   * <p>A failure is only logged. The rows are committed, and a failed job invites a second run.
   */
  public void catchUp() throws InterruptedException {
    catchUp(SpillFolder.ofThisProcess());
  }

  void catchUp(String spillFolder) throws InterruptedException {
    if (isOff()) {
      return;
    }
    try (DistributedIndexBuilder builder = table.spillFolder(spillFolder).open()) {
      // A job may only finish an earlier run's plan, and other writers may keep adding rows.
      for (int pass = 0; pass < CATCH_UP_PASSES; pass++) {
        Thread.sleep(pass * CATCH_UP_PAUSE_MILLIS);
        if (catchUp(builder)) {
          return;
        }
      }
      LOG.error("All rows are committed, but the upkeep of table {} is unfinished", table);
    }
  }

  /** Whether nothing is left. */
  private boolean catchUp(DistributedIndexBuilder builder) {
    try {
      boolean done = run(rules.maintenance(/* cleans= */ true), builder);
      done &=
          rules.purge(AppendTable.summaryOf(builder)).map(job -> run(job, builder)).orElse(true);
      List<IndexInfo> present = builder.list();
      for (KeptIndex index : rules.indexes) {
        if (index.findIn(present).isEmpty()) {
          done &= run(UpkeepJob.creation(List.of(index)), builder);
        }
      }
      List<IndexInfo> now = builder.list();
      return done
          && rules.indexes.stream()
              .flatMap(index -> index.findIn(now).stream())
              .allMatch(index -> index.state() == IndexState.CURRENT);
    } catch (CancelledException e) {
      throw e;
    } catch (LanceIndexerException e) {
      LOG.warn("The table's indexes could not be listed: {}", e.toString());
      return false;
    }
  }

  /** Whether running the job again would be of no use. */
  private boolean run(UpkeepJob job, DistributedIndexBuilder builder) {
    try {
      localDriver(builder).run(job.firstRound(), last -> job.finish(Worker.of(builder), last));
      return true;
    } catch (TooFewRowsException e) {
      LOG.warn("{} needs more rows than the input had: {}", job, e.getMessage());
      return true;
    } catch (CancelledException e) {
      throw e;
    } catch (LanceIndexerException e) {
      LOG.warn("{} failed: {}", job, e.toString());
      return false;
    }
  }
}
