package io.lanceindexer.flink.internal.sink;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.internal.rows.ArrowSchemas;
import io.lanceindexer.flink.internal.rows.RowBatch;
import io.lanceindexer.internal.append.AppendTable;
import io.lanceindexer.internal.append.FragmentWriter;
import java.io.IOException;
import java.util.Collection;
import java.util.List;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.api.connector.sink2.CommittingSinkWriter;
import org.apache.flink.metrics.Counter;
import org.apache.flink.metrics.groups.SinkWriterMetricGroup;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.RowKind;
import org.jspecify.annotations.Nullable;

/** Writes one subtask's rows into new fragments, and finishes them at each checkpoint. */
final class RowWriter implements CommittingSinkWriter<RowData, byte[]> {
  private final byte[] schema;
  private final Counter rowsWritten;
  private final Counter bytesWritten;
  private final RowBatch batch;
  private final AppendTable table;
  private @Nullable FragmentWriter fragments;

  RowWriter(TableSettings settings, RowType type, Schema schema, SinkWriterMetricGroup metrics) {
    this.schema = ArrowSchemas.toBytes(schema);
    rowsWritten = metrics.getNumRecordsSendCounter();
    bytesWritten = metrics.getNumBytesSendCounter();
    batch = new RowBatch(type, schema);
    table = new AppendTable(settings);
    try {
      table.createIfMissing(this.schema);
    } catch (RuntimeException e) {
      close();
      throw e;
    }
  }

  @Override
  public void write(RowData row, Context context) throws IOException {
    if (row.getRowKind() != RowKind.INSERT) {
      throw new InvalidInputException(
          "the Lance sink only appends, but a row is of kind " + row.getRowKind());
    }
    batch.add(row);
    rowsWritten.inc();
    if (batch.isFull()) {
      flush(false);
    }
  }

  @Override
  public void flush(boolean endOfInput) throws IOException {
    if (batch.isEmpty()) {
      return;
    }
    if (fragments == null) {
      fragments = table.newWriter(schema);
    }
    batch.moveTo(fragments);
  }

  @Override
  public Collection<byte[]> prepareCommit() {
    if (fragments == null) {
      return List.of();
    }
    try (FragmentWriter finished = fragments) {
      fragments = null;
      byte[] part = finished.finish();
      bytesWritten.inc(table.sizeBytes(part));
      return List.of(part);
    }
  }

  @Override
  public void close() {
    if (fragments != null) {
      fragments.close();
    }
    table.close();
    batch.close();
  }
}
