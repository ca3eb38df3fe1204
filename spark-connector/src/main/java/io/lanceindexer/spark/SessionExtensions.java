package io.lanceindexer.spark;

import io.lanceindexer.spark.internal.read.JoinPruning;
import io.lanceindexer.spark.internal.sql.ShowIndexes;
import io.lanceindexer.spark.internal.sql.StatementParser;
import org.apache.spark.sql.SparkSessionExtensions;

/** What the extensions of both Spark lines add. None touches another connector's tables. */
final class SessionExtensions {
  private SessionExtensions() {}

  static void inject(SparkSessionExtensions extensions) {
    StatementParser.inject(extensions, ShowIndexes::parse);
    extensions.injectResolutionRule(ExplainCreateIndex::new);
    JoinPruning.inject(extensions);
    SearchFunctions.inject(extensions);
    NeighbourFunction.inject(extensions);
  }
}
