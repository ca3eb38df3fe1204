package io.lanceindexer.flink.internal.sink;

import io.lanceindexer.flink.internal.rows.RowBatch;
import io.lanceindexer.internal.append.FragmentWriter;
import java.io.IOException;
import java.util.stream.LongStream;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.table.data.RowData;

/** Gathers deleted keys, each with its place among the rows that a writer was given. */
final class DeleteBatch implements AutoCloseable {
  private final PrimaryKey key;
  private final RowBatch keys;
  private LongStream.Builder places = LongStream.builder();

  DeleteBatch(PrimaryKey key, Schema rows) {
    this.key = key;
    keys = new RowBatch(key.type, key.selectFrom(rows));
  }

  void add(RowData row, long rowsBefore) {
    keys.add(key.of(row));
    places.add(rowsBefore);
  }

  boolean isEmpty() {
    return keys.isEmpty();
  }

  boolean isFull() {
    return keys.isFull();
  }

  void moveTo(FragmentWriter writer) throws IOException {
    long[] rowsBefore = places.build().toArray();
    places = LongStream.builder();
    keys.moveTo((stream, length) -> writer.delete(stream, length, rowsBefore));
  }

  @Override
  public void close() {
    keys.close();
  }
}
