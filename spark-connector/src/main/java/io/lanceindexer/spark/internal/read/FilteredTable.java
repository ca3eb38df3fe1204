package io.lanceindexer.spark.internal.read;

import java.util.Objects;
import java.util.Set;
import org.apache.spark.sql.connector.catalog.SupportsRead;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;
import org.jspecify.annotations.Nullable;

/** Carries filters from {@link CatalystFilters} to the scan that Spark builds next. */
final class FilteredTable implements SupportsRead {
  private final String name;
  private final PinnedTable table;
  private final Filters filters;

  FilteredTable(String name, PinnedTable table, Filters filters) {
    this.name = name;
    this.table = table;
    this.filters = filters;
  }

  @Override
  public String name() {
    return name;
  }

  @Override
  @SuppressWarnings("deprecation")
  public StructType schema() {
    return table.schema();
  }

  @Override
  public Set<TableCapability> capabilities() {
    return Set.of(TableCapability.BATCH_READ);
  }

  @Override
  public ScanBuilder newScanBuilder(CaseInsensitiveStringMap options) {
    return new RowScanBuilder(table, filters);
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof FilteredTable
        && table.equals(((FilteredTable) other).table)
        && filters.equals(((FilteredTable) other).filters);
  }

  @Override
  public int hashCode() {
    return Objects.hash(table, filters);
  }
}
