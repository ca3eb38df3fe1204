package io.lanceindexer.spark.internal.sql;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lanceindexer.spark.internal.table.TableName;
import io.lanceindexer.spark.internal.task.ScalaCollections;
import java.util.List;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.commons.codec.binary.Hex;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.parser.ParseException;
import org.apache.spark.sql.catalyst.parser.ParserInterface;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;

/** {@code SHOW INDEXES FROM table}, which is a call of the catalog's {@code list_indexes}. */
public final class ShowIndexes {
  private static final Pattern START =
      Pattern.compile("(?i)SHOW\\s+INDEX(?:ES)?\\s+(?:FROM|IN|ON)\\b");

  private ShowIndexes() {}

  /** A {@link StatementParser.Statement}. */
  public static Optional<LogicalPlan> parse(SparkSession spark, ParserInterface next, String sql)
      throws ParseException {
    Matcher start = START.matcher(sql);
    if (!start.lookingAt()) {
      return Optional.empty();
    }
    List<String> written;
    try {
      String name = sql.substring(start.end()).replaceFirst(";[\\s;]*$", "");
      written = ScalaCollections.list(next.parseMultipartIdentifier(name));
    } catch (ParseException e) {
      // Another connector may have more clauses.
      return Optional.empty();
    }
    TableName table = TableName.find(spark, written).orElse(null);
    if (table == null) {
      return Optional.empty();
    }
    // How a string literal is escaped depends on the session's settings.
    String name = Hex.encodeHexString(table.toString().getBytes(UTF_8));
    return Optional.of(
        next.parsePlan(
            String.format(
                "CALL %s.system.list_indexes(CAST(X'%s' AS STRING))",
                table.quotedCatalog(), name)));
  }
}
