package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.CancelledException;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Maintained;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.ToLongFunction;
import org.apache.spark.executor.TaskMetrics;
import org.apache.spark.sql.Row;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class MaintainTest extends SparkTestBase {
  @BeforeEach
  void writeAStaleTable() {
    write("events(0, 1000)", 100);
    table.executeAll(
        List.of(
            IndexConfig.of("by_id", "id", "btree"), IndexConfig.of("by_label", "label", "bitmap")));
    python(
        "lance.write_dataset(events(1000, 2000), path, mode='append', max_rows_per_file=100)",
        "table().delete('id % 4 = 0')");
    TaskProbe.reset();
  }

  private static long sum(String job, ToLongFunction<TaskMetrics> metric) {
    return TaskProbe.stagesOf(job).stream()
        .flatMap(List::stream)
        .mapToLong(task -> metric.applyAsLong(task.taskMetrics()))
        .sum();
  }

  @Test
  void compactsAndIndexesInTasksThatShowTheirRowsAndBytes() {
    Row dry = sql("CALL lake.system.maintain($P, dry_run => true)").get(0);
    assertThat(dry.<Row>getAs("compaction").<Long>getAs("rows_written")).isEqualTo(1500);
    assertThat(dry.<Row>getList(dry.fieldIndex("indexes")))
        .map(index -> index.getAs("name") + " " + index.getAs("state"))
        .containsExactlyInAnyOrder("by_id behind", "by_label behind");
    assertThat(python("print(table().version)")).isEqualTo("4");

    Maintained done = table.maintain().option("target_rows_per_fragment", 1000).execute();
    assertThat(python("print(len(table().get_fragments()), table().count_rows())"))
        .isEqualTo(done.fragmentsAfter() + " 1500");
    assertThat(done.fragmentsAfter()).isLessThan(5);
    assertAnswersAsScan("by_id", "id");
    assertAnswersAsScan("by_label", "label");
    assertThat(sum("compact", task -> task.inputMetrics().recordsRead()))
        .isEqualTo(done.rowsRead());
    assertThat(sum("compact", task -> task.inputMetrics().bytesRead())).isEqualTo(done.bytesRead());
    assertThat(sum("compact", task -> task.outputMetrics().recordsWritten())).isEqualTo(1500);
    assertThat(sum("compact", task -> task.outputMetrics().bytesWritten()))
        .isPositive()
        .isEqualTo(done.bytesWritten());
    assertThat(sum("split and build", task -> task.outputMetrics().bytesWritten())).isPositive();

    Row again =
        sql("CALL lake.system.maintain($P, map('target_rows_per_fragment', '1000'))").get(0);
    assertThat(again.<Boolean>getAs("changed")).isFalse();
    assertThat(python("print(table().version)")).isEqualTo(Long.toString(done.version()));
  }

  @Test
  void aCancelledRunChangesNoRowAndTheNextFinishes() {
    assertThatThrownBy(table.maintain().option("keep_version", "1d")::execute)
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContaining("keep_versions");
    AtomicBoolean first = new AtomicBoolean(true);
    Thread driver = Thread.currentThread();
    TaskProbe.beforeEachTask(
        task -> {
          if (TaskProbe.jobOf(task).equals("split and build") && first.getAndSet(false)) {
            driver.interrupt();
          }
        });
    assertThatThrownBy(table.maintain()::execute).isInstanceOf(CancelledException.class);
    assertThat(Thread.interrupted()).isTrue();
    await(() -> TaskProbe.running() == 0);
    assertThat(python("print(len(table().get_fragments()))")).isEqualTo("20");

    TaskProbe.reset();
    assertThat(table.maintain().execute().changed()).isTrue();
    assertThat(TaskProbe.stagesOf("compact")).isEmpty();
    assertAnswersAsScan("by_id", "id");
  }
}
