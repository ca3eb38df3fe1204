package io.lanceindexer.spark;

import io.lanceindexer.spark.internal.task.SparkLine;
import org.apache.spark.sql.SparkSessionExtensions;
import scala.runtime.AbstractFunction1;
import scala.runtime.BoxedUnit;

/**
 * Adds {@code SHOW INDEXES}, {@code EXPLAIN CREATE INDEX}, {@code lance_search} and {@code
 * lance_neighbours} for the tables of a {@link LanceIndexerCatalog}, and serves {@code APPROX
 * NEAREST BY} from their indexes.
 *
 * <pre>{@code
 * spark.sql.extensions = io.lanceindexer.spark.LanceIndexerExtensions
 * }</pre>
 */
public final class LanceIndexerExtensions
    extends AbstractFunction1<SparkSessionExtensions, BoxedUnit> {
  /** Spark calls this. */
  public LanceIndexerExtensions() {}

  static void requireLine() {
    SparkLine.require("4", "2.13");
  }

  @Override
  public BoxedUnit apply(SparkSessionExtensions extensions) {
    requireLine();
    SessionExtensions.inject(extensions);
    NearestBy.inject(extensions);
    return BoxedUnit.UNIT;
  }
}
