package io.lanceindexer.flink.internal.rows;

import java.nio.ByteOrder;
import org.apache.arrow.memory.ArrowBuf;
import org.apache.arrow.vector.BitVectorHelper;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.Float4Vector;
import org.apache.flink.table.data.ArrayData;
import org.apache.flink.table.data.GenericArrayData;
import org.apache.flink.table.data.binary.BinaryArrayData;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.LogicalTypeRoot;

/** Copies the elements of an array into consecutive slots of a vector. */
final class ElementsWriter {
  private final FieldVector vector;
  private final ArrayData.ElementGetter getter;
  private final ColumnWriter column;

  ElementsWriter(LogicalType element, FieldVector vector, String path) {
    this.vector = vector;
    this.getter = getter(element);
    this.column = new ColumnWriter(element, vector, path);
  }

  static ArrayData.ElementGetter getter(LogicalType element) {
    return element.is(LogicalTypeRoot.NULL)
        ? (array, position) -> null
        : ArrayData.createElementGetter(element.copy(true));
  }

  long write(int first, ArrayData array) {
    if (vector instanceof Float4Vector && array.size() > 0 && !hasNull(array)) {
      return copy(array.toFloatArray(), (Float4Vector) vector, first);
    }
    long bytes = 0;
    for (int i = 0; i < array.size(); i++) {
      bytes += column.write(first + i, getter.getElementOrNull(array, i));
    }
    return bytes;
  }

  private static boolean hasNull(ArrayData array) {
    if (array instanceof BinaryArrayData) {
      return ((BinaryArrayData) array).anyNull();
    }
    if (array instanceof GenericArrayData && ((GenericArrayData) array).isPrimitiveArray()) {
      return false;
    }
    for (int i = 0; i < array.size(); i++) {
      if (array.isNullAt(i)) {
        return true;
      }
    }
    return false;
  }

  /** Embeddings are most of the bytes of the tables that have them, so they move in bulk. */
  private static long copy(float[] values, Float4Vector vector, int first) {
    int end = first + values.length;
    while (vector.getValueCapacity() < end) {
      vector.reAlloc();
    }
    int bytes = values.length * Float.BYTES;
    vector
        .getDataBuffer()
        .nioBuffer((long) first * Float.BYTES, bytes)
        .order(ByteOrder.nativeOrder())
        .asFloatBuffer()
        .put(values);
    setValid(vector.getValidityBuffer(), first, end);
    return bytes;
  }

  private static void setValid(ArrowBuf validity, int first, int end) {
    int bit = first;
    while (bit < end && bit % Byte.SIZE != 0) {
      BitVectorHelper.setBit(validity, bit++);
    }
    long wholeBytes = ((long) end - bit) / Byte.SIZE;
    validity.setOne((long) bit / Byte.SIZE, wholeBytes);
    for (long rest = bit + wholeBytes * Byte.SIZE; rest < end; rest++) {
      BitVectorHelper.setBit(validity, rest);
    }
  }
}
