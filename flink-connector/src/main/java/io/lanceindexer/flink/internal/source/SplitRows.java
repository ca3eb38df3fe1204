package io.lanceindexer.flink.internal.source;

import io.lanceindexer.flink.internal.rows.MembersReader;
import io.lanceindexer.internal.query.Queries;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;
import org.jspecify.annotations.Nullable;

/** The rows of a split that have not been sent yet, a few thousand at a time. */
final class SplitRows implements AutoCloseable {
  private static final int ROWS_AT_ONCE = 8192;

  private final RowType type;

  /** Null for rows without columns, which are only counted. */
  private final @Nullable ArrowReader batches;

  /** In the loaded batch, and past its end while rows remain to be skipped. */
  private long position;

  private long batchRows;

  SplitRows(Queries queries, ScanSplit split, RowType type, BufferAllocator allocator) {
    this.type = type;
    position = split.rowsSent;
    if (type.getFieldCount() == 0) {
      batches = null;
      batchRows = queries.countRows(split.plan, split.task);
    } else {
      batches = queries.readRows(split.plan, split.task, allocator);
    }
  }

  /** None at the end. */
  List<RowData> next() {
    List<RowData> rows = new ArrayList<>();
    if (batches == null) {
      for (; position < batchRows && rows.size() < ROWS_AT_ONCE; position++) {
        rows.add(new GenericRowData(0));
      }
      return rows;
    }
    try {
      VectorSchemaRoot batch = batches.getVectorSchemaRoot();
      while (position >= batchRows) {
        if (!batches.loadNextBatch()) {
          return rows;
        }
        position -= batchRows;
        batchRows = batch.getRowCount();
      }
      MembersReader reader = new MembersReader(type, batch.getFieldVectors());
      for (; position < batchRows && rows.size() < ROWS_AT_ONCE; position++) {
        rows.add(reader.read((int) position));
      }
      return rows;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public void close() {
    try {
      if (batches != null) {
        batches.close();
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
