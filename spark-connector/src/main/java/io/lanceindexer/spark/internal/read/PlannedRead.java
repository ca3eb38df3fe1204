package io.lanceindexer.spark.internal.read;

import io.lanceindexer.internal.query.ReadPlan;
import io.lanceindexer.spark.internal.table.TableAccess;

/** A scan of a Lance table, for a plan that takes its rows in another way. */
public interface PlannedRead {
  TableAccess access();

  /** The version, and the filters that Spark left to the scan. */
  ReadPlan plan();
}
