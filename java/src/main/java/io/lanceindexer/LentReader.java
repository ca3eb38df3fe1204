package io.lanceindexer;

import io.lanceindexer.internal.jni.ForwardingReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.arrow.memory.ArrowBuf;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.validate.ValidateVectorBufferVisitor;
import org.jspecify.annotations.Nullable;

/**
 * A caller's reader, for export. A C stream closes its reader and reduces exceptions to text, so
 * this leaves the reader open and keeps what it threw.
 */
final class LentReader extends ForwardingReader {
  private @Nullable Throwable failure;

  LentReader(BufferAllocator allocator, ArrowReader source) {
    super(allocator, source);
  }

  @Override
  public boolean loadNextBatch() throws IOException {
    try {
      // Old Arrow versions export an empty batch without the offset that the format requires.
      while (source.loadNextBatch()) {
        if (getVectorSchemaRoot().getRowCount() > 0) {
          checkBufferSizes();
          return true;
        }
      }
      return false;
    } catch (Throwable e) {
      failure = e;
      throw e;
    }
  }

  /** The C interface carries no sizes, so native code could not tell that it reads past an end. */
  private void checkBufferSizes() throws IOException {
    List<FieldVector> vectors = new ArrayList<>(getVectorSchemaRoot().getFieldVectors());
    int rows = getVectorSchemaRoot().getRowCount();
    for (FieldVector column : vectors) {
      if (column.getValueCount() != rows) {
        throw malformed(column, column.getValueCount() + " values in a batch of " + rows + " rows");
      }
    }
    for (Field field : getVectorSchemaRoot().getSchema().getFields()) {
      if (field.getDictionary() != null) {
        vectors.add(lookup(field.getDictionary().getId()).getVector());
      }
    }
    for (FieldVector vector : vectors) {
      try {
        vector.accept(new ValidateVectorBufferVisitor(), null);
        checkLengths(vector);
      } catch (RuntimeException e) {
        throw malformed(vector, String.valueOf(e.getMessage()));
      }
    }
  }

  /** Arrow's export throws on a negative length too, but only after retaining the buffers. */
  private static void checkLengths(FieldVector vector) {
    for (ArrowBuf buffer : vector.getFieldBuffers()) {
      if (buffer.writerIndex() < 0) {
        throw new IllegalArgumentException("the last offset is negative");
      }
    }
    vector.getChildrenFromFields().forEach(LentReader::checkLengths);
  }

  private static InvalidInputException malformed(FieldVector vector, String cause) {
    return new InvalidInputException(
        "malformed Arrow data in column " + vector.getName() + ": " + cause);
  }

  @Override
  protected void closeReadSource() {}

  void rethrowFailure() {
    if (failure instanceof IOException) {
      throw new UncheckedIOException((IOException) failure);
    }
    if (failure != null) {
      LentReader.<RuntimeException>throwAsIs(failure);
    }
  }

  /** Readers written in Scala throw checked exceptions that they do not declare. */
  @SuppressWarnings("unchecked")
  private static <T extends Throwable> void throwAsIs(Throwable failure) throws T {
    throw (T) failure;
  }
}
