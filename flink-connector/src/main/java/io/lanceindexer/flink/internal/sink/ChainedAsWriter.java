package io.lanceindexer.flink.internal.sink;

import org.apache.flink.streaming.api.operators.OneInputStreamOperatorFactory;
import org.apache.flink.streaming.api.operators.ProcessOperator;
import org.apache.flink.streaming.api.operators.SimpleUdfStreamOperatorFactory;
import org.apache.flink.table.data.RowData;

/** An operator that Flink chains only where it would chain a writer: never to a legacy source. */
public final class ChainedAsWriter extends SimpleUdfStreamOperatorFactory<RowData>
    implements OneInputStreamOperatorFactory<RowData, RowData>, SinkOfLine.Yielding {
  private static final long serialVersionUID = 1L;

  /** The factory of {@code operator}. */
  public ChainedAsWriter(ProcessOperator<RowData, RowData> operator) {
    super(operator);
  }
}
