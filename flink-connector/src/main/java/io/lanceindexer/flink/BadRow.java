package io.lanceindexer.flink;

import java.util.Map;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.table.data.RowData;
import org.jspecify.annotations.Nullable;

/** A row that a {@link LanceSink} skipped. It is a POJO to Flink. */
public final class BadRow {
  /** The row, unless its values are not of its own type, so that Flink could not pass it on. */
  public @Nullable RowData row;

  /** The dotted path of the column at fault, unless the row as a whole is. */
  public @Nullable String column;

  /** Names the table, the row, the column and the cause. */
  public String message = "";

  /** For Flink's serializer. */
  public BadRow() {}

  BadRow(@Nullable RowData row, @Nullable String column, String message) {
    this.row = row;
    this.column = column;
    this.message = message;
  }

  static TypeInformation<BadRow> type(TypeInformation<RowData> rows) {
    return Types.POJO(
        BadRow.class, Map.of("row", rows, "column", Types.STRING, "message", Types.STRING));
  }

  @Override
  public String toString() {
    return message;
  }
}
