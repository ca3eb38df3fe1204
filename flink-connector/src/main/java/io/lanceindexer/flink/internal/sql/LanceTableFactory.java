package io.lanceindexer.flink.internal.sql;

import io.lanceindexer.TableSettings;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.table.catalog.ObjectPath;
import org.apache.flink.table.catalog.ResolvedCatalogTable;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.factories.DynamicTableSinkFactory;
import org.apache.flink.table.factories.DynamicTableSourceFactory;
import org.jspecify.annotations.Nullable;

/** The connector {@code lance-indexer}. */
public final class LanceTableFactory implements DynamicTableSinkFactory, DynamicTableSourceFactory {
  /** Of the connector, and of the catalog. */
  public static final String IDENTIFIER = "lance-indexer";

  static final Set<ConfigOption<?>> OPTIONS =
      Stream.of(TableOptions.FIXED, SinkOptions.FIXED, SourceOptions.FIXED)
          .flatMap(Set::stream)
          .collect(Collectors.toUnmodifiableSet());

  private final @Nullable Function<ObjectPath, TableSettings> catalog;

  /** The factory of tables whose options say where they are. */
  public LanceTableFactory() {
    catalog = null;
  }

  /** The factory of a catalog's tables. */
  public LanceTableFactory(Function<ObjectPath, TableSettings> catalog) {
    this.catalog = catalog;
  }

  @Override
  public String factoryIdentifier() {
    return IDENTIFIER;
  }

  @Override
  public Set<ConfigOption<?>> requiredOptions() {
    return Set.of();
  }

  @Override
  public Set<ConfigOption<?>> optionalOptions() {
    return OPTIONS;
  }

  /**
   * Checks nothing. Flink adds every option to an error of this method, and does not know all the
   * names under which a store takes credentials. The sink checks them when it is planned.
   */
  @Override
  public DynamicTableSink createDynamicTableSink(Context context) {
    ResolvedCatalogTable table = context.getCatalogTable();
    return new LanceTableSink(table.getResolvedSchema(), table.getOptions(), named(context));
  }

  /** Checks nothing either. */
  @Override
  public DynamicTableSource createDynamicTableSource(Context context) {
    return SourceOfLine.of(context, named(context), StatementJoins.of(context));
  }

  private @Nullable TableSettings named(Context context) {
    return catalog == null ? null : catalog.apply(context.getObjectIdentifier().toObjectPath());
  }
}
