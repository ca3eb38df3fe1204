package io.lanceindexer.testing;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.Random;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.BigIntVector;
import org.apache.arrow.vector.Float4Vector;
import org.apache.arrow.vector.VarCharVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.complex.FixedSizeListVector;
import org.apache.arrow.vector.types.FloatingPointPrecision;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.FieldType;
import org.apache.arrow.vector.types.pojo.Schema;

/** Rows that follow from their ids. "fox" is common below id 200 and rare from there on. */
final class Rows {
  private static final int DIMENSION = 8;
  private static final Schema SCHEMA =
      new Schema(
          List.of(
              Field.nullable("id", new ArrowType.Int(64, true)),
              Field.nullable("text", new ArrowType.Utf8()),
              new Field(
                  "vector",
                  FieldType.nullable(new ArrowType.FixedSizeList(DIMENSION)),
                  List.of(
                      Field.nullable(
                          "item", new ArrowType.FloatingPoint(FloatingPointPrecision.SINGLE))))));

  private Rows() {}

  static float[] vector(long id) {
    Random random = new Random(id * 7919);
    float[] vector = new float[DIMENSION];
    for (int at = 0; at < DIMENSION; at++) {
      vector[at] = (float) random.nextGaussian();
    }
    return vector;
  }

  static VectorSchemaRoot of(BufferAllocator allocator, int first, int count) {
    VectorSchemaRoot rows = VectorSchemaRoot.create(SCHEMA, allocator);
    rows.allocateNew();
    FixedSizeListVector vectors = (FixedSizeListVector) rows.getVector("vector");
    for (int row = 0; row < count; row++) {
      int id = first + row;
      ((BigIntVector) rows.getVector("id")).setSafe(row, id);
      if (id % 7 != 0) {
        String text = (id < 200 || id % 20 == 0 ? "fox" : "owl") + " hen".repeat(id % 5);
        ((VarCharVector) rows.getVector("text")).setSafe(row, text.getBytes(UTF_8));
      }
      vectors.setNotNull(row);
      for (int at = 0; at < DIMENSION; at++) {
        ((Float4Vector) vectors.getDataVector()).setSafe(row * DIMENSION + at, vector(id)[at]);
      }
    }
    rows.setRowCount(count);
    return rows;
  }

  static void append(TempTable table, int first, int count, int fragments) {
    try (RootAllocator allocator = new RootAllocator();
        VectorSchemaRoot rows = of(allocator, first, count)) {
      table.append(rows, fragments);
    }
  }
}
