package io.lanceindexer.flink.internal.rows;

import io.lanceindexer.flink.internal.rows.ValueCheck.Rule;
import io.lanceindexer.internal.append.AppendTable;
import io.lanceindexer.internal.append.Limits;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.RowKind;
import org.jspecify.annotations.Nullable;

/** Decides whether single rows fit a table, and names those that do not. */
public final class RowCheck {
  private static final int FIRST_VALUES = 3;

  private final RowType type;
  private final int[] key;
  private final Rule<RowData> ofKey;
  private final Rule<RowData> ofAll;

  /**
   * {@code limits} is what {@code table} gave for {@code schema}, which is that of {@code type}.
   */
  public RowCheck(RowType type, Schema schema, List<Limits> limits, AppendTable table) {
    this.type = type;
    List<Field> fields = schema.getFields();
    int[] all = IntStream.range(0, fields.size()).toArray();
    key =
        Arrays.stream(all)
            .filter(i -> fields.get(i).getMetadata().containsKey(AppendTable.KEY_POSITION))
            .toArray();
    List<ValueCheck> columns = ValueCheck.ofMembers(type, fields, limits, "", table);
    ofKey = ValueCheck.members(type, columns, key, null);
    ofAll = ValueCheck.members(type, columns, all, null);
  }

  /** Why the row does not fit, if it does not. Of a deletion, only the key counts. */
  public @Nullable Misfit misfit(RowData row) {
    RowKind kind = row.getRowKind();
    if (key.length == 0 && kind != RowKind.INSERT) {
      String reason =
          "it is of kind "
              + kind
              + ", and the sink only appends unless you call LanceSink.primaryKey";
      return new Misfit(null, reason, true);
    }
    return (kind == RowKind.DELETE || kind == RowKind.UPDATE_BEFORE ? ofKey : ofAll).misfit(row);
  }

  /** Names a row by its key, or by its first values where it has no sound key. */
  public String name(RowData row) {
    if (key.length > 0 && ofKey.misfit(row) == null) {
      return "the row with key " + ValueText.of(type, row, Arrays.stream(key));
    }
    int shown = Math.min(FIRST_VALUES, Math.min(row.getArity(), type.getFieldCount()));
    return "the row that begins " + ValueText.of(type, row, IntStream.range(0, shown));
  }
}
