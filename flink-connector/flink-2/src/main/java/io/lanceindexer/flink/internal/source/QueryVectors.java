package io.lanceindexer.flink.internal.source;

import io.lanceindexer.InvalidInputException;
import java.util.Arrays;
import org.apache.flink.table.data.ArrayData;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.GenericArrayData;
import org.apache.flink.table.data.binary.BinaryArrayData;

/**
 * Reads the query of a {@code VECTOR_SEARCH}. Flink takes an array of any numbers that it could
 * cast to the column's, and then neither casts it nor tells its type.
 */
final class QueryVectors {
  private QueryVectors() {}

  /** The numbers of a query for a column of floats, or else of doubles. */
  static double[] read(ArrayData array, boolean ofFloats, String column) {
    double[] vector = new double[array.size()];
    for (int i = 0; i < vector.length; i++) {
      if (array.isNullAt(i)) {
        throw new InvalidInputException("a query vector for column " + column + " holds a null");
      }
    }
    if (array instanceof GenericArrayData) {
      Object[] numbers = ((GenericArrayData) array).toObjectArray();
      Arrays.setAll(vector, i -> doubleOf(numbers[i]));
      return vector;
    }
    boolean floats = ofFloats;
    if (array instanceof BinaryArrayData && !hasWidth(array, floats ? Float.BYTES : Double.BYTES)) {
      floats = true;
      if (!hasWidth(array, Float.BYTES)) {
        throw ofAnotherType(column);
      }
    }
    double largest = 0;
    for (int i = 0; i < vector.length; i++) {
      vector[i] = floats ? array.getFloat(i) : array.getDouble(i);
      largest = Math.max(largest, Math.abs(vector[i]));
    }
    // The bits of an integer or a decimal read as a subnormal number, or as NaN if it is negative.
    if (largest > 0 && largest < (floats ? Float.MIN_NORMAL : Double.MIN_NORMAL)) {
      throw ofAnotherType(column);
    }
    return vector;
  }

  private static double doubleOf(Object number) {
    return number instanceof DecimalData
        ? ((DecimalData) number).toBigDecimal().doubleValue()
        : ((Number) number).doubleValue();
  }

  /** Flink may pad the elements to whole words. */
  private static boolean hasWidth(ArrayData array, int bytes) {
    long padding =
        ((BinaryArrayData) array).getSizeInBytes()
            - BinaryArrayData.calculateHeaderInBytes(array.size())
            - (long) bytes * array.size();
    return padding >= 0 && padding < Long.BYTES;
  }

  private static InvalidInputException ofAnotherType(String column) {
    return new InvalidInputException(
        "a query vector is not of the type of column " + column + "; CAST it to that type");
  }
}
