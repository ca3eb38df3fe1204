package io.lanceindexer.flink.internal.catalog;

import io.lanceindexer.flink.internal.sql.LanceTableFactory;
import java.util.Set;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.table.catalog.Catalog;
import org.apache.flink.table.factories.CatalogFactory;

/** The catalog type {@code lance-indexer}. Its options are the namespace's, which reads them. */
public final class LanceCatalogFactory implements CatalogFactory {
  @Override
  public String factoryIdentifier() {
    return LanceTableFactory.IDENTIFIER;
  }

  @Override
  public Set<ConfigOption<?>> requiredOptions() {
    return Set.of();
  }

  @Override
  public Set<ConfigOption<?>> optionalOptions() {
    return Set.of();
  }

  /** Checks nothing, because Flink adds every option to an error of this method. */
  @Override
  public Catalog createCatalog(Context context) {
    return new LanceCatalog(context.getName(), context.getOptions(), context.getConfiguration());
  }
}
