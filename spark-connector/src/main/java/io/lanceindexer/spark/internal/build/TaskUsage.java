package io.lanceindexer.spark.internal.build;

import com.grack.nanojson.JsonObject;
import io.lanceindexer.internal.engine.Worker;
import io.lanceindexer.spark.internal.table.OpenTable;
import org.apache.hadoop.fs.FileSystem;
import org.apache.spark.TaskContext;
import org.apache.spark.executor.TaskMetrics;

/** Shows the rows and bytes that native code moved as the input and output of the running task. */
final class TaskUsage {
  private TaskUsage() {}

  /**
   * Call it once, when the task's work on its own {@code table} is done.
   *
   * @param resultRows the rows that the task hands to Spark, which counts them as read
   */
  static void record(OpenTable table, int resultRows) {
    JsonObject usage = table.call(builder -> Worker.of(builder).table().report("usage", null));
    TaskMetrics metrics = TaskContext.get().taskMetrics();
    metrics.inputMetrics().incRecordsRead(usage.getLong("rows_read") - resultRows);
    countBytesRead(metrics, usage.getLong("bytes_read"));
    metrics.outputMetrics().setRecordsWritten(usage.getLong("rows_written"));
    metrics.outputMetrics().setBytesWritten(usage.getLong("bytes_written"));
  }

  /**
   * A scan reports the task's bytes when it began, plus what Hadoop counted for the thread since.
   * Spark versions differ in whether it begins before or after its reader is made, and in either
   * case just one of these two counts.
   */
  @SuppressWarnings("deprecation")
  private static void countBytesRead(TaskMetrics metrics, long bytes) {
    metrics.inputMetrics().incBytesRead(bytes);
    FileSystem.getStatistics("lance", FileSystem.class).incrementBytesRead(bytes);
  }
}
