package io.lanceindexer.spark;

import io.lanceindexer.spark.internal.sql.StatementParser;
import java.util.Optional;
import org.apache.spark.sql.SparkSessionExtensions;
import scala.runtime.AbstractFunction1;
import scala.runtime.BoxedUnit;

/** Another connector's extension, which answers each statement about its catalog with its name. */
public abstract class OtherConnector extends AbstractFunction1<SparkSessionExtensions, BoxedUnit> {
  /** Loaded before ours, so it gets what ours passes on. */
  public static final class Earlier extends OtherConnector {}

  /** Loaded after ours, which gets what it passes on. */
  public static final class Later extends OtherConnector {}

  @Override
  public BoxedUnit apply(SparkSessionExtensions extensions) {
    String name = getClass().getSimpleName();
    StatementParser.inject(
        extensions,
        (spark, next, sql) ->
            sql.contains(" " + name + ".")
                ? Optional.of(next.parsePlan("SELECT '" + name + "'"))
                : Optional.empty());
    return BoxedUnit.UNIT;
  }
}
