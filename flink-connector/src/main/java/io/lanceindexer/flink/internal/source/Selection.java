package io.lanceindexer.flink.internal.source;

import io.lanceindexer.TableSettings;
import java.io.Serializable;
import org.apache.flink.table.types.logical.RowType;

/** The columns and the rows of a table that a query needs. */
public final class Selection implements Serializable {
  private static final long serialVersionUID = 1L;

  final TableSettings table;
  final RowType type;
  final Filters filters;

  /** The columns of {@code type}, in the rows that pass {@code filters}. */
  public Selection(TableSettings table, RowType type, Filters filters) {
    this.table = table;
    this.type = type;
    this.filters = filters;
  }
}
