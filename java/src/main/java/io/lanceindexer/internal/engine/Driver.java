package io.lanceindexer.internal.engine;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.function.Function;
import java.util.function.Predicate;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Takes any job through its rounds on any {@link Engine}. It runs one job at a time. */
public final class Driver {
  private static final Logger LOG = LoggerFactory.getLogger(Driver.class);

  private final Worker worker;
  private final Engine engine;
  private final StageProgress progress;

  /** A driver that advances and finishes on {@code worker}, and leaves tasks to {@code engine}. */
  public Driver(Worker worker, Engine engine, Progress listener) {
    this.worker = worker;
    this.engine = engine;
    this.progress = new StageProgress(listener);
  }

  /** Runs a job that reports JSON. */
  public String run(Round first) {
    return run(first, worker::finish);
  }

  /** Runs a job, and has its last round finished. */
  public <T> T run(Round first, Function<Round, T> finish) {
    T outcome =
        restarting(
            first,
            start -> {
              progress.reset();
              return finish.apply(runUntil(start, Round::isLast));
            });
    try {
      progress.complete();
    } catch (RuntimeException e) {
      LOG.warn("The progress listener failed after the job had finished", e);
    }
    return outcome;
  }

  /** Repeats an attempt at a job for as long as the native library starts that again. */
  public static <T> T restarting(Round first, Function<Round, T> attempt) {
    try {
      return attempt.apply(first);
    } catch (RuntimeException e) {
      return restarting(first.recover(e).orElseThrow(() -> e), attempt);
    }
  }

  /** Runs rounds up to the first that is {@code wanted}, or the last, and gives that one. */
  public Round runUntil(Round from, Predicate<Round> wanted) {
    Round round = from;
    progress.begin(round);
    while (!round.isLast() && !wanted.test(round)) {
      round = worker.advance(round, runTasks(round));
      progress.begin(round);
    }
    return round;
  }

  private List<byte[]> runTasks(Round round) {
    List<byte[]> results = new ArrayList<>();
    List<Task> rest = new ArrayList<>(round.tasks());
    if (round.shuffles()) {
      Map<Integer, byte[]> shuffled =
          onEngine(() -> engine.shuffle(round, progress::splitFinished, progress::taskFinished));
      progress.completeSplits();
      results.addAll(shuffled.values());
      rest.removeIf(task -> shuffled.containsKey(task.number()));
    }
    if (!rest.isEmpty()) {
      results.addAll(onEngine(() -> engine.run(round, rest, progress::taskFinished)));
    }
    return results;
  }

  private <T> T onEngine(Callable<T> call) {
    try {
      return call.call();
    } catch (Exception e) {
      throw worker.unwrap(e);
    }
  }
}
