package io.lanceindexer.spark.internal.read;

import org.apache.spark.sql.connector.catalog.MetadataColumn;
import org.apache.spark.sql.connector.catalog.SupportsMetadataColumns;
import org.apache.spark.sql.connector.catalog.SupportsRead;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/** A Lance table as Spark reads it. */
public interface ReadableTable extends SupportsRead, SupportsMetadataColumns {
  /** The version that a read's options choose. */
  PinnedTable pin(CaseInsensitiveStringMap options);

  @Override
  default ScanBuilder newScanBuilder(CaseInsensitiveStringMap options) {
    return new RowScanBuilder(pin(options), Filters.NONE);
  }

  @Override
  default MetadataColumn[] metadataColumns() {
    return new MetadataColumn[] {new RowId()};
  }
}
