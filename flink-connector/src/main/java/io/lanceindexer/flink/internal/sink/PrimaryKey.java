package io.lanceindexer.flink.internal.sink;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.internal.append.AppendTable;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.FieldType;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.data.utils.ProjectedRowData;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.utils.LogicalTypeChecks;
import org.apache.flink.types.RowKind;
import org.jspecify.annotations.Nullable;

/** The columns that identify a row. A sink that appends has none. */
public final class PrimaryKey implements Serializable {
  private static final long serialVersionUID = 1L;

  /** Of the key's columns alone. They take nulls here, so that a null is refused by name later. */
  final RowType type;

  private final int arity;
  private final int[] positions;
  private transient RowData.FieldGetter @Nullable [] getters;

  /** The key of {@code rows} that has these columns, in this order. */
  public PrimaryKey(RowType rows, List<String> columns) {
    arity = rows.getFieldCount();
    positions = columns.stream().mapToInt(rows::getFieldIndex).toArray();
    List<RowType.RowField> fields = new ArrayList<>();
    for (int i = 0; i < positions.length; i++) {
      String column = columns.get(i);
      if (positions[i] < 0) {
        throw new InvalidInputException(
            "the primary key has column " + column + ", but the rows have " + rows.getFieldNames());
      }
      if (columns.indexOf(column) < i) {
        throw new InvalidInputException("the primary key has column " + column + " twice");
      }
      fields.add(new RowType.RowField(column, rows.getTypeAt(positions[i]).copy(true)));
    }
    type = new RowType(fields);
  }

  /** Whether the sink appends. */
  public boolean isEmpty() {
    return positions.length == 0;
  }

  /** The schema of the rows, with the key recorded in it as Lance records one. */
  public Schema recordIn(Schema rows) {
    List<Field> fields = new ArrayList<>(rows.getFields());
    for (int i = 0; i < positions.length; i++) {
      Field field = fields.get(positions[i]);
      Map<String, String> metadata = new HashMap<>(field.getMetadata());
      metadata.put(AppendTable.KEY_POSITION, Integer.toString(i + 1));
      FieldType notNull = new FieldType(false, field.getType(), null, metadata);
      fields.set(positions[i], new Field(field.getName(), notNull, field.getChildren()));
    }
    return new Schema(fields, rows.getCustomMetadata());
  }

  /** The key's columns among those of the rows. */
  Schema selectFrom(Schema rows) {
    return new Schema(
        IntStream.of(positions).mapToObj(rows.getFields()::get).collect(Collectors.toList()));
  }

  /** A view of the key of a row. */
  RowData of(RowData row) {
    return ProjectedRowData.from(positions).replaceRow(row);
  }

  /** A row that deletes {@code key}, and has nothing else. */
  RowData deleteOf(RowData key) {
    GenericRowData row = new GenericRowData(RowKind.DELETE, arity);
    for (int i = 0; i < positions.length; i++) {
      row.setField(positions[i], getters()[i].getFieldOrNull(key));
    }
    return row;
  }

  /**
   * Equal for two keys if they are stored alike, and with the same hash code in every process.
   * Savepoints depend on that hash code.
   */
  List<@Nullable Object> identity(RowData key) {
    @Nullable Object[] values = new Object[positions.length];
    for (int i = 0; i < values.length; i++) {
      Object value = getters()[i].getFieldOrNull(key);
      if (value instanceof byte[]) {
        value = ByteBuffer.wrap((byte[]) value);
      } else if (value instanceof TimestampData) {
        value = asStored((TimestampData) value, type.getTypeAt(i));
      }
      values[i] = value;
    }
    return Arrays.asList(values);
  }

  /** Flink lets a value have more digits than its type, and a column keeps them in threes. */
  private static List<Long> asStored(TimestampData time, LogicalType type) {
    int digits = LogicalTypeChecks.getPrecision(type);
    long nanos = time.getNanoOfMillisecond();
    return List.of(
        Math.floorDiv(time.getMillisecond(), digits == 0 ? 1000L : 1L),
        digits <= 3 ? 0 : digits <= 6 ? nanos / 1000 : nanos);
  }

  private RowData.FieldGetter[] getters() {
    if (getters == null) {
      getters =
          IntStream.range(0, positions.length)
              .mapToObj(i -> RowData.createFieldGetter(type.getTypeAt(i), i))
              .toArray(RowData.FieldGetter[]::new);
    }
    return getters;
  }
}
