package io.lanceindexer.cli;

import io.lanceindexer.Stage;
import java.util.EnumMap;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.function.LongSupplier;

/** Times the stages of one command. A stage lasts until the next is reported. */
final class StageClock {
  private static final double NANOS_IN_A_SECOND = 1e9;

  private final LongSupplier nanoTime;
  private final Map<Stage, Long> earlier = new EnumMap<>(Stage.class);
  private Stage stage = Stage.PLAN;
  private long stageStart;

  StageClock(LongSupplier nanoTime) {
    this.nanoTime = nanoTime;
    this.stageStart = nanoTime.getAsLong();
  }

  static String nameOf(Stage stage) {
    return stage.name().toLowerCase(Locale.ROOT);
  }

  /** Returns whether another stage was running until now. */
  boolean enter(Stage next) {
    if (next == stage) {
      return false;
    }
    long now = nanoTime.getAsLong();
    earlier.merge(stage, now - stageStart, Long::sum);
    stage = next;
    stageStart = now;
    return true;
  }

  Stage stage() {
    return stage;
  }

  double secondsInStage() {
    return (nanoTime.getAsLong() - stageStart) / NANOS_IN_A_SECOND;
  }

  /** In the order of the stages. One that ran again, after a new plan, has the sum. */
  Map<String, Double> secondsByStage() {
    Map<Stage, Long> nanos = new EnumMap<>(earlier);
    nanos.merge(stage, nanoTime.getAsLong() - stageStart, Long::sum);
    Map<String, Double> seconds = new LinkedHashMap<>();
    nanos.forEach((each, time) -> seconds.put(nameOf(each), time / NANOS_IN_A_SECOND));
    return seconds;
  }
}
