package io.lanceindexer.flink.internal.rows;

import java.time.LocalDate;
import java.time.LocalTime;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.flink.table.data.ArrayData;
import org.apache.flink.table.data.MapData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.LogicalTypeRoot;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.util.StringUtils;
import org.jspecify.annotations.Nullable;

/** Shows values of a row in an error, briefly and on one line. */
final class ValueText {
  private static final int LONGEST = 64;

  private ValueText() {}

  /** Such as {@code (id = 7, name = 'Ada')}. */
  static String of(RowType type, RowData row, IntStream positions) {
    RowData.FieldGetter[] getters = MembersWriter.getters(type);
    return positions
        .mapToObj(i -> type.getFieldNames().get(i) + " = " + of(type.getTypeAt(i), getters[i], row))
        .collect(Collectors.joining(", ", "(", ")"));
  }

  private static String of(LogicalType type, RowData.FieldGetter getter, RowData row) {
    try {
      return of(ArrowSchemas.stored(type), getter.getFieldOrNull(row));
    } catch (RuntimeException e) {
      // The row is known to be bad, and a deletion may have anything beside its key.
      return "?";
    }
  }

  private static String of(LogicalType type, @Nullable Object value) {
    if (value == null) {
      return "NULL";
    } else if (value instanceof StringData) {
      return quoted(value.toString().replaceAll("\\p{Cntrl}", " "));
    } else if (value instanceof byte[]) {
      return "x" + quoted(StringUtils.byteToHexString((byte[]) value));
    } else if (value instanceof ArrayData) {
      return "ARRAY of " + ((ArrayData) value).size();
    } else if (value instanceof MapData) {
      return "MAP of " + ((MapData) value).size();
    } else if (value instanceof RowData) {
      return "ROW";
    } else if (type.is(LogicalTypeRoot.DATE)) {
      return LocalDate.ofEpochDay((int) value).toString();
    } else if (type.is(LogicalTypeRoot.TIME_WITHOUT_TIME_ZONE)) {
      return LocalTime.ofNanoOfDay((int) value * 1_000_000L).toString();
    }
    return value.toString();
  }

  private static String quoted(String text) {
    return "'" + (text.length() > LONGEST ? text.substring(0, LONGEST) + "..." : text) + "'";
  }
}
