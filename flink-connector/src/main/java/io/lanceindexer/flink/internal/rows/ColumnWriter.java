package io.lanceindexer.flink.internal.rows;

import io.lanceindexer.InvalidInputException;
import java.util.List;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.complex.FixedSizeListVector;
import org.apache.arrow.vector.complex.ListVector;
import org.apache.arrow.vector.complex.MapVector;
import org.apache.arrow.vector.complex.StructVector;
import org.apache.flink.table.data.ArrayData;
import org.apache.flink.table.data.MapData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.LogicalType;
import org.jspecify.annotations.Nullable;

/** Fills one Arrow vector, at ascending indexes. Whatever it skips is null. */
final class ColumnWriter {
  /** Writes a value that is not null, and returns about how many bytes it takes. */
  @FunctionalInterface
  interface Setter {
    long set(int index, Object value);
  }

  /** What a null may take in a vector of fixed width. */
  private static final int SLOT_BYTES = 16;

  private final String path;
  private final boolean nullable;
  private final long nullBytes;
  private final Setter setter;

  ColumnWriter(LogicalType type, FieldVector vector, String path) {
    this.path = path;
    this.nullable = vector.getField().isNullable();
    this.nullBytes = nullBytes(vector);
    this.setter = setter(ArrowSchemas.stored(type), vector, path);
  }

  long write(int index, @Nullable Object value) {
    if (value != null) {
      return setter.set(index, value);
    }
    if (!nullable) {
      throw new InvalidInputException("column " + path + " takes no nulls, but a row has one");
    }
    return nullBytes;
  }

  InvalidInputException misfit(RuntimeException cause) {
    return new InvalidInputException(
        "a value of column " + path + " is not of the declared type: " + cause.getMessage());
  }

  private static long nullBytes(FieldVector vector) {
    if (vector instanceof FixedSizeListVector) {
      return (long) ((FixedSizeListVector) vector).getListSize() * Double.BYTES;
    }
    if (vector instanceof StructVector) {
      return vector.getChildrenFromFields().stream().mapToLong(ColumnWriter::nullBytes).sum();
    }
    return SLOT_BYTES;
  }

  private static Setter setter(LogicalType type, FieldVector vector, String path) {
    if (vector instanceof StructVector) {
      MembersWriter members = new MembersWriter(type, vector.getChildrenFromFields(), path + ".");
      StructVector struct = (StructVector) vector;
      return (index, value) -> {
        struct.setIndexDefined(index);
        return members.write(index, (RowData) value);
      };
    }
    if (vector instanceof MapVector) {
      return map(type, (MapVector) vector, path);
    }
    if (vector instanceof ListVector) {
      return list(type, (ListVector) vector, path);
    }
    if (vector instanceof FixedSizeListVector) {
      return vector(type, (FixedSizeListVector) vector, path);
    }
    return PrimitiveSetters.of(vector, path);
  }

  private static Setter list(LogicalType type, ListVector list, String path) {
    ElementsWriter elements =
        new ElementsWriter(type.getChildren().get(0), list.getDataVector(), path + "[]");
    return (index, value) -> {
      ArrayData array = (ArrayData) value;
      long bytes = elements.write(list.startNewValue(index), array);
      list.endValue(index, array.size());
      return Integer.BYTES + bytes;
    };
  }

  private static Setter vector(LogicalType type, FixedSizeListVector list, String path) {
    ElementsWriter elements =
        new ElementsWriter(type.getChildren().get(0), list.getDataVector(), path + "[]");
    int dimension = list.getListSize();
    return (index, value) -> {
      ArrayData array = (ArrayData) value;
      if (array.size() != dimension) {
        throw new InvalidInputException(
            "vector " + path + " has dimension " + dimension + ", but a row has " + array.size());
      }
      return elements.write(list.startNewValue(index), array);
    };
  }

  private static Setter map(LogicalType type, MapVector map, String path) {
    StructVector entries = (StructVector) map.getDataVector();
    List<FieldVector> pair = entries.getChildrenFromFields();
    ElementsWriter keys = new ElementsWriter(type.getChildren().get(0), pair.get(0), path + ".key");
    ElementsWriter values =
        new ElementsWriter(ArrowSchemas.valuesOf(type), pair.get(1), path + ".value");
    return (index, value) -> {
      MapData data = (MapData) value;
      int first = map.startNewValue(index);
      for (int entry = 0; entry < data.size(); entry++) {
        entries.setIndexDefined(first + entry);
      }
      long bytes = keys.write(first, data.keyArray()) + values.write(first, data.valueArray());
      map.endValue(index, data.size());
      return Integer.BYTES + bytes;
    };
  }
}
