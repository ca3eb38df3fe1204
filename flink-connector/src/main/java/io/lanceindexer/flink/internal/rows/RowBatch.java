package io.lanceindexer.flink.internal.rows;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.WritableByteChannel;
import java.util.Arrays;
import java.util.function.ObjIntConsumer;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowStreamWriter;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;

/** Gathers rows in Arrow vectors, which it uses again for each batch. */
public final class RowBatch implements AutoCloseable {
  private static final int FULL_ROWS = 65_536;
  private static final long FULL_BYTES = 4 << 20;

  private final BufferAllocator allocator = new RootAllocator();
  private final Stream stream = new Stream();
  private final VectorSchemaRoot vectors;
  private final MembersWriter columns;
  private int rows;
  private long bytes;

  /** An empty batch. {@code schema} is what {@link ArrowSchemas#of} made of {@code type}. */
  public RowBatch(RowType type, Schema schema) {
    vectors = VectorSchemaRoot.create(schema, allocator);
    columns = new MembersWriter(type, vectors.getFieldVectors(), "");
  }

  /** Copies a row. After an exception the batch can only be closed. */
  public void add(RowData row) {
    bytes += columns.write(rows++, row);
  }

  /** Whether it has no row. */
  public boolean isEmpty() {
    return rows == 0;
  }

  /** Whether it is time to move the rows on. */
  public boolean isFull() {
    return rows >= FULL_ROWS || bytes >= FULL_BYTES;
  }

  /** The rows so far, in vectors that are the batch's own. */
  public VectorSchemaRoot vectors() {
    vectors.setRowCount(rows);
    return vectors;
  }

  /** Hands the rows over as an Arrow IPC stream and its length, and is empty again. */
  public void moveTo(ObjIntConsumer<byte[]> writer) throws IOException {
    vectors.setRowCount(rows);
    stream.length = 0;
    try (ArrowStreamWriter encoder = new ArrowStreamWriter(vectors, null, stream)) {
      encoder.writeBatch();
    }
    writer.accept(stream.bytes, stream.length);
    vectors.getFieldVectors().forEach(FieldVector::reset);
    rows = 0;
    bytes = 0;
  }

  @Override
  public void close() {
    vectors.close();
    allocator.close();
  }

  /** Takes Arrow's buffers with one copy, where an output stream would make three. */
  private static final class Stream implements WritableByteChannel {
    private byte[] bytes = new byte[0];
    private int length;

    @Override
    public int write(ByteBuffer source) {
      int count = source.remaining();
      int end = Math.addExact(length, count);
      if (end > bytes.length) {
        bytes = Arrays.copyOf(bytes, Math.max(end, bytes.length + bytes.length / 2));
      }
      source.get(bytes, length, count);
      length = end;
      return count;
    }

    @Override
    public boolean isOpen() {
      return true;
    }

    @Override
    public void close() {}
  }
}
