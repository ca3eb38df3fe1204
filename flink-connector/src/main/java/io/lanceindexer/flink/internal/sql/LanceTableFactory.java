package io.lanceindexer.flink.internal.sql;

import java.util.Set;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.factories.DynamicTableSinkFactory;
import org.apache.flink.table.factories.DynamicTableSourceFactory;

/** The connector {@code lance-indexer}. */
public final class LanceTableFactory implements DynamicTableSinkFactory, DynamicTableSourceFactory {
  @Override
  public String factoryIdentifier() {
    return "lance-indexer";
  }

  @Override
  public Set<ConfigOption<?>> requiredOptions() {
    return Set.of(SinkOptions.PATH);
  }

  @Override
  public Set<ConfigOption<?>> optionalOptions() {
    return SinkOptions.OPTIONAL;
  }

  /**
   * Checks nothing. Flink adds every option to an error of this method, and does not know all the
   * names under which a store takes credentials. The sink checks them when it is planned.
   */
  @Override
  public DynamicTableSink createDynamicTableSink(Context context) {
    return new LanceTableSink(
        context.getCatalogTable().getResolvedSchema(), context.getCatalogTable().getOptions());
  }

  /** Without a source, Flink would refuse a {@code SELECT} with an error that has every option. */
  @Override
  public DynamicTableSource createDynamicTableSource(Context context) {
    return new UnreadableSource(context.getObjectIdentifier().asSummaryString());
  }
}
