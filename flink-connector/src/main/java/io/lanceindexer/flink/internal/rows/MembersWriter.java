package io.lanceindexer.flink.internal.rows;

import io.lanceindexer.InvalidInputException;
import java.util.List;
import org.apache.arrow.vector.FieldVector;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.LogicalTypeRoot;
import org.apache.flink.table.types.logical.utils.LogicalTypeChecks;

/** Spreads the fields of a row over a vector each. */
final class MembersWriter {
  private final RowData.FieldGetter[] getters;
  private final ColumnWriter[] columns;

  MembersWriter(LogicalType row, List<FieldVector> vectors, String prefix) {
    List<LogicalType> types = LogicalTypeChecks.getFieldTypes(row);
    getters = getters(row);
    columns = new ColumnWriter[types.size()];
    for (int i = 0; i < columns.length; i++) {
      columns[i] =
          new ColumnWriter(types.get(i), vectors.get(i), prefix + vectors.get(i).getName());
    }
  }

  static RowData.FieldGetter[] getters(LogicalType row) {
    List<LogicalType> types = LogicalTypeChecks.getFieldTypes(row);
    RowData.FieldGetter[] getters = new RowData.FieldGetter[types.size()];
    for (int i = 0; i < getters.length; i++) {
      LogicalType type = types.get(i);
      // The getter of a NOT NULL type reads a null as whatever lies in its slot.
      getters[i] =
          type.is(LogicalTypeRoot.NULL)
              ? unused -> null
              : RowData.createFieldGetter(type.copy(true), i);
    }
    return getters;
  }

  long write(int index, RowData row) {
    if (row.getArity() != columns.length) {
      throw new InvalidInputException(
          "a row has " + row.getArity() + " fields, but its type has " + columns.length);
    }
    long bytes = 0;
    for (int i = 0; i < columns.length; i++) {
      try {
        bytes += columns[i].write(index, getters[i].getFieldOrNull(row));
      } catch (ClassCastException | UnsupportedOperationException e) {
        // Arrow throws the second for a decimal of another scale, or with too many digits.
        throw columns[i].misfit(e);
      }
    }
    return bytes;
  }
}
