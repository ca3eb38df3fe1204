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
import org.apache.flink.metrics.SimpleCounter;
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

  /** Null unless the rows have a key. */
  private final @Nullable DeleteBatch deletes;

  private final Counter upsertCount = new SimpleCounter();
  private final Counter deleteCount = new SimpleCounter();
  private long rowsInPart;

  RowWriter(
      TableSettings settings,
      RowType type,
      Schema schema,
      PrimaryKey key,
      SinkWriterMetricGroup metrics) {
    this.schema = ArrowSchemas.toBytes(schema);
    rowsWritten = metrics.getNumRecordsSendCounter();
    bytesWritten = metrics.getNumBytesSendCounter();
    batch = new RowBatch(type, schema);
    deletes = key.isEmpty() ? null : new DeleteBatch(key, schema);
    if (deletes != null) {
      metrics.counter("upserts", upsertCount);
      metrics.counter("deletes", deleteCount);
    }
    table = new AppendTable(settings);
  }

  @Override
  public void write(RowData row, Context context) throws IOException {
    RowKind kind = row.getRowKind();
    if (deletes == null && kind != RowKind.INSERT) {
      throw new InvalidInputException(
          "a row is of kind "
              + kind
              + ", but the Lance sink has no key to find rows by; call LanceSink.primaryKey");
    }
    if (deletes != null && (kind == RowKind.DELETE || kind == RowKind.UPDATE_BEFORE)) {
      deletes.add(row, rowsInPart);
      deleteCount.inc();
    } else {
      batch.add(row);
      rowsInPart++;
      rowsWritten.inc();
      upsertCount.inc();
    }
    if (batch.isFull() || (deletes != null && deletes.isFull())) {
      flush(false);
    }
  }

  @Override
  public void flush(boolean endOfInput) throws IOException {
    if (!batch.isEmpty()) {
      batch.moveTo(fragments()::write);
    }
    if (deletes != null && !deletes.isEmpty()) {
      deletes.moveTo(fragments());
    }
  }

  private FragmentWriter fragments() {
    if (fragments == null) {
      fragments = table.newWriter(schema);
    }
    return fragments;
  }

  @Override
  public Collection<byte[]> prepareCommit() {
    if (fragments == null) {
      return List.of();
    }
    try (FragmentWriter finished = fragments) {
      fragments = null;
      rowsInPart = 0;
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
    if (deletes != null) {
      deletes.close();
    }
  }
}
