package io.lanceindexer.flink.internal.rows;

import io.lanceindexer.InvalidInputException;
import java.util.List;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.utils.LogicalTypeChecks;

/** Copies rows out of one batch's vectors, which match the fields of a type by name. */
public final class MembersReader {
  private final ColumnReader[] columns;

  /**
   * A reader of rows of {@code type}.
   *
   * @throws InvalidInputException if a column is missing, or does not fit its declared type
   */
  public MembersReader(RowType type, List<FieldVector> vectors) {
    this(type, vectors, "");
  }

  MembersReader(LogicalType row, List<FieldVector> vectors, String prefix) {
    List<String> names = LogicalTypeChecks.getFieldNames(row);
    List<LogicalType> types = LogicalTypeChecks.getFieldTypes(row);
    columns = new ColumnReader[types.size()];
    for (int i = 0; i < columns.length; i++) {
      String name = names.get(i);
      FieldVector vector =
          vectors.stream()
              .filter(candidate -> candidate.getName().equals(name))
              .findFirst()
              .orElseThrow(
                  () -> new InvalidInputException("the table has no column " + prefix + name));
      columns[i] = new ColumnReader(types.get(i), vector, prefix + name);
    }
  }

  /** Refuses what a reader of these fields would refuse. */
  public static void check(RowType type, List<Field> fields) {
    try (BufferAllocator allocator = new RootAllocator();
        VectorSchemaRoot empty = VectorSchemaRoot.create(new Schema(fields), allocator)) {
      new MembersReader(type, empty.getFieldVectors());
    }
  }

  /** Whether the table holds finer times than the declared type, so that they are read rounded. */
  public static boolean rounds(LogicalType declared, Field field) {
    return PrimitiveGetters.rounds(ArrowSchemas.stored(declared), field.getType());
  }

  /** A row that shares no memory with the vectors. */
  public RowData read(int index) {
    GenericRowData row = new GenericRowData(columns.length);
    for (int i = 0; i < columns.length; i++) {
      row.setField(i, columns[i].read(index));
    }
    return row;
  }
}
