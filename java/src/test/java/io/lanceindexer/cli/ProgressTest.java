package io.lanceindexer.cli;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.entry;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Stage;
import io.lanceindexer.Tables;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Path;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ProgressTest {
  private long second;
  private final StringWriter terminal = new StringWriter();
  private final StageClock clock = new StageClock(() -> TimeUnit.SECONDS.toNanos(second));
  private final ProgressBar bar = new ProgressBar(new PrintWriter(terminal), clock);

  private String lastLine() {
    String[] lines = terminal.toString().split("\033\\[K\r");
    return lines[lines.length - 1];
  }

  private String report(long at, Stage stage, int done, int total) {
    second = at;
    bar.onProgress(stage, done, total);
    return lastLine();
  }

  @Test
  void theRateAndTheTimeLeftComeFromThisRunsTasks(@TempDir Path folder) {
    try (DistributedIndexBuilder table = DistributedIndexBuilder.open(Tables.events(folder))) {
      bar.onPlan(table.plan(Tables.BY_ID));
    }
    assertThat(report(5, Stage.BUILD, 4, 10))
        .isEqualTo("build  [########............] 4/10  0.00 s");

    // One task of 200 rows in two seconds, and five to go.
    assertThat(report(7, Stage.BUILD, 5, 10))
        .isEqualTo("build  [##########..........] 5/10  100 rows/s  10.0 s left");
    second = 10;
    bar.draw();
    assertThat(lastLine()).endsWith("100 rows/s  7.00 s left");
    second = 30;
    bar.draw();
    assertThat(lastLine()).as("overdue").endsWith("100 rows/s  25.0 s");
  }

  @Test
  void checksAreCountedAsTasks() {
    report(0, Stage.VERIFY, 0, 4);
    assertThat(report(30, Stage.VERIFY, 1, 4)).endsWith("1/4  2.0 tasks/min  1 min 30 s left");
  }

  @Test
  void closingErasesTheLineForGood() {
    report(0, Stage.MERGE, 0, 1);
    bar.close();
    bar.draw();
    assertThat(terminal.toString()).endsWith("0.00 s\033[K\r\033[K\r");
  }

  @Test
  void aStageThatRunsAgainHasTheSumOfItsTimes() {
    report(1, Stage.BUILD, 0, 1);
    report(11, Stage.PLAN, 0, 1);
    report(13, Stage.BUILD, 0, 1);
    second = 17;
    assertThat(clock.secondsByStage()).containsExactly(entry("plan", 3.0), entry("build", 14.0));
  }
}
