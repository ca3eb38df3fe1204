package io.lanceindexer.flink.internal.sql;

import io.lanceindexer.InvalidInputException;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.connector.source.ScanTableSource;

/** Refuses a read when it is planned, where Flink adds no options to the error. */
final class UnreadableSource implements ScanTableSource {
  private final String table;

  UnreadableSource(String table) {
    this.table = table;
  }

  @Override
  public ChangelogMode getChangelogMode() {
    return ChangelogMode.insertOnly();
  }

  @Override
  public ScanRuntimeProvider getScanRuntimeProvider(ScanContext context) {
    throw new InvalidInputException(
        "table " + table + " cannot be read, because the connector lance-indexer is only a sink");
  }

  @Override
  public DynamicTableSource copy() {
    return this;
  }

  @Override
  public String asSummaryString() {
    return "Lance";
  }
}
