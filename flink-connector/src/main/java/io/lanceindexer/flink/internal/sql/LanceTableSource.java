package io.lanceindexer.flink.internal.sql;

import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.internal.source.Filters;
import io.lanceindexer.flink.internal.source.KeyLookup;
import io.lanceindexer.flink.internal.source.ScanSource;
import io.lanceindexer.flink.internal.source.Selection;
import io.lanceindexer.flink.internal.storage.FileSystemSettings;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.stream.Collectors;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamSource;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.ProviderContext;
import org.apache.flink.table.connector.source.DataStreamScanProvider;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.connector.source.LookupTableSource;
import org.apache.flink.table.connector.source.ScanTableSource;
import org.apache.flink.table.connector.source.abilities.SupportsFilterPushDown;
import org.apache.flink.table.connector.source.abilities.SupportsLimitPushDown;
import org.apache.flink.table.connector.source.abilities.SupportsProjectionPushDown;
import org.apache.flink.table.connector.source.lookup.AsyncLookupFunctionProvider;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.expressions.ResolvedExpression;
import org.apache.flink.table.factories.DynamicTableFactory;
import org.apache.flink.table.types.DataType;
import org.apache.flink.table.types.logical.RowType;
import org.jspecify.annotations.Nullable;

/** A table as a query reads it. {@link SourceOfLine} adds what only one line of Flink has. */
class LanceTableSource
    implements ScanTableSource,
        LookupTableSource,
        SupportsProjectionPushDown,
        SupportsFilterPushDown,
        SupportsLimitPushDown {
  private final DynamicTableFactory.Context declared;

  /** The table, if a catalog has named it. */
  private final @Nullable TableSettings named;

  private final StatementJoins joins;
  private RowType type;
  private Filters filters = Filters.NONE;
  private OptionalLong limit = OptionalLong.empty();

  LanceTableSource(
      DynamicTableFactory.Context declared, @Nullable TableSettings named, StatementJoins joins) {
    this.declared = declared;
    this.named = named;
    this.joins = joins;
    this.type = (RowType) declared.getPhysicalRowDataType().getLogicalType();
  }

  final Map<String, String> givenOptions() {
    return declared.getCatalogTable().getOptions();
  }

  final SourceOptions options() {
    Map<String, String> given = givenOptions();
    return new SourceOptions(
        named == null ? TableOptions.of(given) : TableOptions.ofCatalogTable(named, given), given);
  }

  private TableSettings table() {
    return FileSystemSettings.apply(options().table, declared.getConfiguration());
  }

  final Selection selection() {
    return new Selection(table(), type, filters);
  }

  /** Plans a join by the top-level columns at some places of the rows, and gives those. */
  final RowType joinBy(int[][] places) {
    RowType keys =
        new RowType(
            Arrays.stream(places)
                .map(place -> type.getFields().get(place[0]))
                .collect(Collectors.toList()));
    joins.add(declared, type, keys);
    return keys;
  }

  @Override
  public boolean supportsNestedProjection() {
    return false;
  }

  @Override
  public void applyProjection(int[][] places, DataType produced) {
    type = (RowType) produced.getLogicalType();
  }

  /**
   * Flink keeps every filter, even one that Lance applies exactly. It would otherwise take lookup
   * joins that differ only in their filters for one (FLINK-36808), and it does not tell a source
   * yet whether it is scanned or looked up.
   */
  @Override
  public Result applyFilters(List<ResolvedExpression> given) {
    filters = given.isEmpty() ? Filters.NONE : Filters.of(table(), given);
    return Result.of(filters.accepted(), given);
  }

  @Override
  public void applyLimit(long rows) {
    limit = OptionalLong.of(rows);
  }

  @Override
  public ChangelogMode getChangelogMode() {
    return ChangelogMode.insertOnly();
  }

  /** The planner asks for this several times, and for its stream once for each job. */
  @Override
  public ScanRuntimeProvider getScanRuntimeProvider(ScanContext context) {
    Optional<Integer> parallelism = options().parallelism;
    TypeInformation<RowData> rows = context.createTypeInformation(type);
    return new DataStreamScanProvider() {
      @Override
      public DataStream<RowData> produceDataStream(
          ProviderContext provider, StreamExecutionEnvironment environment) {
        int readers = parallelism.orElse(environment.getParallelism());
        ScanSource source = new ScanSource(selection(), limit, Math.max(1, readers));
        String name = source.name(declared.getObjectIdentifier().asSummaryString());
        DataStreamSource<RowData> stream =
            environment.fromSource(source, WatermarkStrategy.noWatermarks(), name, rows);
        parallelism.ifPresent(stream::setParallelism);
        provider.generateUid("lance-indexer").ifPresent(stream::uid);
        return keepingName(stream, rows);
      }

      @Override
      public boolean isBounded() {
        return true;
      }

      @Override
      public Optional<Integer> getParallelism() {
        return parallelism;
      }
    };
  }

  /** The planner renames the last operator of a stream, so the source must not be the last. */
  private static DataStream<RowData> keepingName(
      DataStream<RowData> source, TypeInformation<RowData> rows) {
    return source.map(row -> row, rows);
  }

  @Override
  public LookupRuntimeProvider getLookupRuntimeProvider(LookupContext context) {
    return AsyncLookupFunctionProvider.of(
        new KeyLookup(selection(), joinBy(context.getKeys()), options().maxStaleness));
  }

  @Override
  public DynamicTableSource copy() {
    LanceTableSource copy = (LanceTableSource) SourceOfLine.of(declared, named, joins);
    copy.type = type;
    copy.filters = filters;
    copy.limit = limit;
    return copy;
  }

  @Override
  public String asSummaryString() {
    return "Lance";
  }
}
