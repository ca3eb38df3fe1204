package io.lanceindexer.flink.internal.source;

import io.lanceindexer.internal.query.ReadPlan;
import org.apache.flink.api.connector.source.SourceSplit;

/** One task of a planned read, and how far it has got. A task's rows always come in one order. */
final class ScanSplit implements SourceSplit {
  /** The columns, filters and limit that the plan was made for. */
  final String query;

  final ReadPlan plan;
  final int task;
  final long rowsSent;

  ScanSplit(String query, ReadPlan plan, int task, long rowsSent) {
    this.query = query;
    this.plan = plan;
    this.task = task;
    this.rowsSent = rowsSent;
  }

  ScanSplit at(long rows) {
    return new ScanSplit(query, plan, task, rows);
  }

  @Override
  public String splitId() {
    return Integer.toString(task);
  }
}
