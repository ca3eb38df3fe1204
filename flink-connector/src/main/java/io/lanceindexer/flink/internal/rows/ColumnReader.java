package io.lanceindexer.flink.internal.rows;

import io.lanceindexer.InvalidInputException;
import java.lang.reflect.Array;
import java.nio.ByteOrder;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.Float4Vector;
import org.apache.arrow.vector.NullVector;
import org.apache.arrow.vector.complex.BaseListVector;
import org.apache.arrow.vector.complex.FixedSizeListVector;
import org.apache.arrow.vector.complex.LargeListVector;
import org.apache.arrow.vector.complex.ListVector;
import org.apache.arrow.vector.complex.MapVector;
import org.apache.arrow.vector.complex.StructVector;
import org.apache.flink.table.data.ArrayData;
import org.apache.flink.table.data.GenericArrayData;
import org.apache.flink.table.data.GenericMapData;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.LogicalTypeRoot;
import org.apache.flink.table.types.logical.utils.LogicalTypeUtils;
import org.jspecify.annotations.Nullable;

/** Copies the values of one Arrow vector into Flink's internal ones. */
final class ColumnReader {
  /** Reads a value that is not null. */
  @FunctionalInterface
  interface Getter {
    Object get(int index);
  }

  /** Reads a run of a list's elements. */
  @FunctionalInterface
  private interface Elements {
    ArrayData get(int start, int end);
  }

  private final String path;
  private final boolean nullable;
  private final FieldVector vector;
  private final boolean hasNulls;
  private final Getter getter;

  ColumnReader(LogicalType declared, FieldVector vector, String path) {
    this.path = path;
    this.nullable = declared.isNullable();
    this.vector = vector;
    this.hasNulls = vector.getNullCount() > 0;
    boolean encoded = vector.getField().getDictionary() != null;
    Getter found = encoded ? null : getter(ArrowSchemas.stored(declared), vector, path);
    if (found == null) {
      throw new InvalidInputException(
          String.format(
              "column %s is %s in the table, and cannot be read as %s",
              path,
              encoded ? "a dictionary" : vector.getField().getType(),
              declared.asSummaryString()));
    }
    this.getter = found;
  }

  @Nullable Object read(int index) {
    if (!hasNulls || !vector.isNull(index)) {
      return getter.get(index);
    }
    if (!nullable) {
      throw new InvalidInputException(
          "column " + path + " is declared NOT NULL, but a row of the table has a null");
    }
    return null;
  }

  private static @Nullable Getter getter(LogicalType type, FieldVector vector, String path) {
    if (vector instanceof NullVector) {
      return index -> {
        throw new IllegalStateException("column " + path + " has only nulls");
      };
    }
    switch (type.getTypeRoot()) {
      case ROW:
      case STRUCTURED_TYPE:
        return vector instanceof StructVector
            ? new MembersReader(type, vector.getChildrenFromFields(), path + ".")::read
            : null;
      case MAP:
      case MULTISET:
        return vector instanceof MapVector ? map(type, (MapVector) vector, path) : null;
      case ARRAY:
        return vector instanceof MapVector ? null : array(type.getChildren().get(0), vector, path);
      default:
        return PrimitiveGetters.of(type, vector, path);
    }
  }

  private static @Nullable Getter array(LogicalType element, FieldVector vector, String path) {
    if (vector instanceof ListVector || vector instanceof FixedSizeListVector) {
      BaseListVector list = (BaseListVector) vector;
      Elements elements = elements(element, vector, path);
      return i -> elements.get(list.getElementStartIndex(i), list.getElementEndIndex(i));
    }
    if (vector instanceof LargeListVector) {
      LargeListVector list = (LargeListVector) vector;
      Elements elements = elements(element, vector, path);
      return i ->
          elements.get(
              Math.toIntExact(list.getElementStartIndex(i)),
              Math.toIntExact(list.getElementEndIndex(i)));
    }
    return null;
  }

  private static Elements elements(LogicalType type, FieldVector list, String path) {
    FieldVector values = list.getChildrenFromFields().get(0);
    ColumnReader reader = new ColumnReader(type, values, path + "[]");
    if (type.is(LogicalTypeRoot.FLOAT) && values instanceof Float4Vector) {
      return (start, end) ->
          reader.hasNullIn(start, end)
              ? reader.boxed(Float.class, start, end)
              : floats(values, start, end);
    }
    // Flink's converters cast the array itself.
    Class<?> internal = LogicalTypeUtils.toInternalConversionClass(type);
    return (start, end) -> reader.boxed(internal, start, end);
  }

  private boolean hasNullIn(int start, int end) {
    for (int index = start; hasNulls && index < end; index++) {
      if (vector.isNull(index)) {
        return true;
      }
    }
    return false;
  }

  private ArrayData boxed(Class<?> internal, int start, int end) {
    @Nullable Object[] array = (Object[]) Array.newInstance(internal, end - start);
    for (int index = start; index < end; index++) {
      array[index - start] = read(index);
    }
    return new GenericArrayData(array);
  }

  private static ArrayData floats(FieldVector values, int start, int end) {
    float[] array = new float[end - start];
    values
        .getDataBuffer()
        .nioBuffer((long) start * Float.BYTES, array.length * Float.BYTES)
        .order(ByteOrder.nativeOrder())
        .asFloatBuffer()
        .get(array);
    return new GenericArrayData(array);
  }

  private static Getter map(LogicalType type, MapVector map, String path) {
    List<FieldVector> pair = map.getDataVector().getChildrenFromFields();
    ColumnReader keys = new ColumnReader(type.getChildren().get(0), pair.get(0), path + ".key");
    ColumnReader values =
        new ColumnReader(ArrowSchemas.valuesOf(type), pair.get(1), path + ".value");
    return index -> {
      Map<@Nullable Object, @Nullable Object> entries = new LinkedHashMap<>();
      for (int at = map.getElementStartIndex(index); at < map.getElementEndIndex(index); at++) {
        entries.put(keys.read(at), values.read(at));
      }
      return new GenericMapData(entries);
    };
  }
}
