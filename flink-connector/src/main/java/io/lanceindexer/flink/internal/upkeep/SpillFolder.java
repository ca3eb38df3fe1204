package io.lanceindexer.flink.internal.upkeep;

import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFilterFunction;
import org.apache.flink.streaming.api.operators.StreamingRuntimeContext;

/**
 * Notes the task manager's {@code io.tmp.dirs} for the committer, to which Flink does not tell it.
 * It passes every record on, and is chained to the committer so that it runs in the same process.
 */
final class SpillFolder<T> extends RichFilterFunction<T> {
  private static final long serialVersionUID = 1L;
  private static volatile String folder = System.getProperty("java.io.tmpdir");

  static String ofThisProcess() {
    return folder;
  }

  private static void note(StreamingRuntimeContext context) {
    folder = context.getTaskManagerRuntimeInfo().getTmpDirectories()[0];
  }

  @Override
  public void open(OpenContext context) {
    note((StreamingRuntimeContext) getRuntimeContext());
  }

  @Override
  public boolean filter(T record) {
    return true;
  }
}
