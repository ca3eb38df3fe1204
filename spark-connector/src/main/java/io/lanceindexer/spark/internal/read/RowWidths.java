package io.lanceindexer.spark.internal.read;

import java.util.Arrays;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.BinaryType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.MapType;
import org.apache.spark.sql.types.StringType;
import org.apache.spark.sql.types.StructType;

/**
 * Guesses the bytes of a row, for Spark's planner. Its own guesses are one item for a list and 20
 * bytes for a string, by which it would broadcast gigabytes of vectors or documents.
 */
public final class RowWidths {
  private static final long COLLECTION_BYTES = 4096;
  private static final long TEXT_BYTES = 256;

  private RowWidths() {}

  public static long of(StructType row) {
    return Long.BYTES + width(row);
  }

  private static long width(DataType type) {
    if (type instanceof StructType) {
      return Arrays.stream(((StructType) type).fields()).mapToLong(f -> width(f.dataType())).sum();
    }
    if (type instanceof ArrayType || type instanceof MapType) {
      return COLLECTION_BYTES;
    }
    return type instanceof StringType || type instanceof BinaryType
        ? TEXT_BYTES
        : type.defaultSize();
  }
}
