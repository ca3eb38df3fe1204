package io.lanceindexer;

import java.io.IOException;
import java.util.Iterator;
import java.util.List;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.Schema;

/** A reader of values and row addresses, with one batch for each step. */
final class ScriptedReader extends ArrowReader {
  static final ArrowType INT64 = new ArrowType.Int(64, true);

  interface Step {
    void fill(VectorSchemaRoot batch) throws IOException;
  }

  private final Schema schema;
  private final Iterator<Step> steps;

  ScriptedReader(BufferAllocator allocator, Schema schema, List<Step> steps) {
    super(allocator);
    this.schema = schema;
    this.steps = steps.iterator();
  }

  ScriptedReader(BufferAllocator allocator, ArrowType values, Step... steps) {
    this(
        allocator,
        new Schema(List.of(Field.nullable("value", values), Field.nullable("address", INT64))),
        List.of(steps));
  }

  @Override
  public boolean loadNextBatch() throws IOException {
    if (!steps.hasNext()) {
      return false;
    }
    getVectorSchemaRoot().allocateNew();
    steps.next().fill(getVectorSchemaRoot());
    return true;
  }

  @Override
  public long bytesRead() {
    return 0;
  }

  @Override
  protected void closeReadSource() {}

  @Override
  protected Schema readSchema() {
    return schema;
  }
}
