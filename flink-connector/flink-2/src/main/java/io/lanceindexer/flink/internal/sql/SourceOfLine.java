package io.lanceindexer.flink.internal.sql;

import io.lanceindexer.TableSettings;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.factories.DynamicTableFactory;
import org.jspecify.annotations.Nullable;

/** The source for 2.x, which has {@code VECTOR_SEARCH} from 2.2 on. */
final class SourceOfLine {
  private SourceOfLine() {}

  static DynamicTableSource of(
      DynamicTableFactory.Context declared, @Nullable TableSettings named, StatementJoins joins) {
    try {
      return new SearchableSource(declared, named, joins);
    } catch (NoClassDefFoundError e) {
      return new LanceTableSource(declared, named, joins);
    }
  }
}
