package io.lanceindexer.flink.internal.sql;

import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.internal.source.NeighbourSearch;
import java.util.Map;
import org.apache.flink.configuration.ConfigOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.connector.source.VectorSearchTableSource;
import org.apache.flink.table.connector.source.search.AsyncVectorSearchFunctionProvider;
import org.apache.flink.table.factories.DynamicTableFactory;
import org.apache.flink.table.types.logical.RowType;
import org.jspecify.annotations.Nullable;

/** A table that also serves {@code VECTOR_SEARCH}. */
final class SearchableSource extends LanceTableSource implements VectorSearchTableSource {
  SearchableSource(
      DynamicTableFactory.Context declared, @Nullable TableSettings named, StatementJoins joins) {
    super(declared, named, joins);
  }

  @Override
  public VectorSearchRuntimeProvider getSearchRuntimeProvider(VectorSearchContext context) {
    RowType.RowField column = joinBy(context.getSearchColumns()).getFields().get(0);
    String declared = SinkOptions.dimensionOf(column.getName());
    Integer dimension =
        Configuration.fromMap(givenOptions())
            .get(ConfigOptions.key(declared).intType().noDefaultValue());
    Map<String, String> search = SourceOptions.ofSearch(givenOptions());
    search.putAll(SourceOptions.ofSearch(context.runtimeConfig().toMap()));
    return AsyncVectorSearchFunctionProvider.of(
        new NeighbourSearch(selection(), column, dimension, search, options().maxStaleness));
  }
}
