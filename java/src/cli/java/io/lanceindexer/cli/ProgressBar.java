package io.lanceindexer.cli;

import io.lanceindexer.Plan;
import io.lanceindexer.ProgressListener;
import io.lanceindexer.Stage;
import java.io.PrintWriter;
import java.util.Timer;
import java.util.TimerTask;
import org.jspecify.annotations.Nullable;

/** One line on a terminal with a stage's tasks, rate and time left. It is erased at the end. */
final class ProgressBar implements ProgressListener, AutoCloseable {
  private static final int WIDTH = 20;
  private static final long MILLIS_BETWEEN_DRAWS = 1000;
  private static final String ERASE_TO_LINE_END = "\u001b[K";

  private final StageClock clock;
  private @Nullable PrintWriter terminal;
  private @Nullable Timer timer;
  private long rows;
  private int done;
  private int total = 1;

  /** Tasks that an earlier run finished, which say nothing of the rate. */
  private int doneAtStart;

  private double secondsAtLastTask;

  /** Without a terminal, it only runs the clock. */
  ProgressBar(@Nullable PrintWriter terminal, StageClock clock) {
    this.terminal = terminal;
    this.clock = clock;
  }

  /** Java cannot tell whether standard error is a terminal, so the launcher says. */
  static ProgressBar onTerminal(PrintWriter err, StageClock clock) {
    if (!Boolean.getBoolean("lanceindexer.terminal")) {
      return new ProgressBar(null, clock);
    }
    ProgressBar bar = new ProgressBar(err, clock);
    bar.keepDrawing();
    return bar;
  }

  /** One task can take minutes, and a line that stands still looks like a hang. */
  private synchronized void keepDrawing() {
    TimerTask draw =
        new TimerTask() {
          @Override
          public void run() {
            draw();
          }
        };
    timer = new Timer("lance-indexer-progress", /* isDaemon= */ true);
    timer.schedule(draw, MILLIS_BETWEEN_DRAWS, MILLIS_BETWEEN_DRAWS);
  }

  @Override
  public synchronized void onPlan(Plan plan) {
    rows = plan.rows();
  }

  @Override
  public synchronized void onProgress(Stage stage, int done, int total) {
    if (clock.enter(stage) || done <= this.done) {
      doneAtStart = done;
    }
    this.done = done;
    this.total = total;
    secondsAtLastTask = clock.secondsInStage();
    draw();
  }

  synchronized void draw() {
    if (terminal == null) {
      return;
    }
    int filled = (int) ((long) WIDTH * done / total);
    terminal.printf(
        "%-6s [%s%s] %s/%s  %s%s\r",
        StageClock.nameOf(clock.stage()),
        "#".repeat(filled),
        ".".repeat(WIDTH - filled),
        done,
        total,
        pace(),
        ERASE_TO_LINE_END);
    terminal.flush();
  }

  /** The rate and the time left, or the time so far while there is nothing to judge them by. */
  private String pace() {
    double seconds = clock.secondsInStage();
    if (done == doneAtStart || secondsAtLastTask == 0) {
      return Units.time(seconds);
    }
    double tasksPerSecond = (done - doneAtStart) / secondsAtLastTask;
    String rate =
        rows == 0 || clock.stage() == Stage.PLAN || clock.stage() == Stage.COMMIT
            ? Units.rate(tasksPerSecond, "tasks")
            : Units.rate(tasksPerSecond * rows / total, "rows");
    double left = (total - doneAtStart) / tasksPerSecond - seconds;
    return rate
        + "  "
        + (done < total && left > 0 ? Units.time(left) + " left" : Units.time(seconds));
  }

  @Override
  public synchronized void close() {
    if (timer != null) {
      timer.cancel();
    }
    if (terminal != null) {
      terminal.print(ERASE_TO_LINE_END + "\r");
      terminal.flush();
      terminal = null;
    }
  }
}
