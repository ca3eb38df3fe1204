package io.lanceindexer.flink.internal.sql;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.LanceSink;
import java.util.Map;
import java.util.Optional;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamSink;
import org.apache.flink.table.catalog.ResolvedSchema;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.ProviderContext;
import org.apache.flink.table.connector.sink.DataStreamSinkProvider;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.factories.FactoryUtil;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.RowKind;
import org.jspecify.annotations.Nullable;

/** A {@link LanceSink} as the target of an {@code INSERT INTO}. */
final class LanceTableSink implements DynamicTableSink {
  private final ResolvedSchema schema;
  private final Map<String, String> options;

  /** The table, if a catalog has named it. */
  private final @Nullable TableSettings named;

  LanceTableSink(
      ResolvedSchema schema, Map<String, String> options, @Nullable TableSettings named) {
    this.named = named;
    this.schema = schema;
    this.options = Map.copyOf(options);
  }

  @Override
  public ChangelogMode getChangelogMode(ChangelogMode requested) {
    if (schema.getPrimaryKey().isPresent()) {
      return ChangelogMode.upsert();
    }
    if (!requested.containsOnly(RowKind.INSERT)) {
      throw new InvalidInputException(
          "the query updates or deletes rows, but the Lance table has no key to find them by;"
              + " declare it with PRIMARY KEY (...) NOT ENFORCED");
    }
    return ChangelogMode.insertOnly();
  }

  @Override
  public SinkRuntimeProvider getSinkRuntimeProvider(Context context) {
    RowType rowType = (RowType) schema.toPhysicalRowDataType().getLogicalType();
    LanceSink sink =
        (named == null
                ? SinkOptions.of(options, rowType)
                : SinkOptions.ofCatalogTable(named, options, rowType))
            .sink;
    schema
        .getPrimaryKey()
        .ifPresent(key -> sink.primaryKey(key.getColumns().toArray(String[]::new)));
    return new DataStreamSinkProvider() {
      @Override
      public DataStreamSink<?> consumeDataStream(
          ProviderContext provider, DataStream<RowData> rows) {
        if (!options.containsKey(SinkOptions.UID.key())) {
          // There is one only for a compiled plan, whose operators Flink names itself.
          provider.generateUid("lance-indexer").ifPresent(sink::uid);
        }
        return sink.attach(rows);
      }

      @Override
      public Optional<Integer> getParallelism() {
        return Configuration.fromMap(options).getOptional(FactoryUtil.SINK_PARALLELISM);
      }
    };
  }

  @Override
  public DynamicTableSink copy() {
    return new LanceTableSink(schema, options, named);
  }

  @Override
  public String asSummaryString() {
    return "Lance";
  }
}
