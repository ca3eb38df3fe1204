package io.lanceindexer.flink.internal.sql;

import io.lanceindexer.TableSettings;
import org.apache.flink.table.factories.DynamicTableFactory;
import org.jspecify.annotations.Nullable;

/** The source for 1.20, which has no {@code VECTOR_SEARCH}. */
final class SourceOfLine extends LanceTableSource {
  SourceOfLine(DynamicTableFactory.Context declared, @Nullable TableSettings named) {
    super(declared, named);
  }
}
