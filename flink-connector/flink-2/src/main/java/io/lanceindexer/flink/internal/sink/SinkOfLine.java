package io.lanceindexer.flink.internal.sink;

import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import org.apache.flink.metrics.groups.SinkWriterMetricGroup;
import org.apache.flink.streaming.api.connector.sink2.CommittableSummary;
import org.apache.flink.streaming.api.operators.legacy.YieldingOperatorFactory;
import org.apache.flink.table.data.RowData;

/** All that differs between the Flink lines, for 2.x. */
abstract class SinkOfLine implements Sink<RowData> {
  private static final long serialVersionUID = 1L;

  /** What marks a writer's operator for chaining. */
  @SuppressWarnings("deprecation") // Flink's writers still use it.
  interface Yielding extends YieldingOperatorFactory<RowData> {}

  abstract SinkWriter<RowData> newWriter(SinkWriterMetricGroup metrics);

  @Override
  public SinkWriter<RowData> createWriter(WriterInitContext context) {
    return newWriter(context.metricGroup());
  }

  /** Announces that a checkpoint has one committable. */
  static <T> CommittableSummary<T> summaryOfOne(long checkpointId) {
    return new CommittableSummary<>(0, 1, checkpointId, 1, 0);
  }
}
