package io.lanceindexer.flink.internal.sql;

import io.lanceindexer.TableSettings;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.factories.DynamicTableFactory;
import org.jspecify.annotations.Nullable;

/** The source for 1.20, which has no {@code VECTOR_SEARCH}. */
final class SourceOfLine {
  private SourceOfLine() {}

  static DynamicTableSource of(
      DynamicTableFactory.Context declared, @Nullable TableSettings named, StatementJoins joins) {
    return new LanceTableSource(declared, named, joins);
  }
}
