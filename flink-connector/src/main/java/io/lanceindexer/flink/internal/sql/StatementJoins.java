package io.lanceindexer.flink.internal.sql;

import io.lanceindexer.InvalidInputException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.WeakHashMap;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.table.factories.DynamicTableFactory;
import org.apache.flink.table.types.logical.RowType;

/**
 * The lookup joins and searches of one statement. Flink's planner compares them without their
 * {@code OPTIONS} hints, and would answer two of them from one version or branch.
 *
 * <p>It tells a source nothing of its statement, but makes all its sources before it plans a join.
 */
final class StatementJoins {
  /** By the configuration of their session. */
  private static final Map<ReadableConfig, StatementJoins> LATEST = new WeakHashMap<>();

  private final Map<List<Object>, Map<String, String>> options = new HashMap<>();

  private StatementJoins() {}

  /** Those of the statement for which a source is being made. */
  static synchronized StatementJoins of(DynamicTableFactory.Context source) {
    return LATEST.compute(
        source.getConfiguration(),
        (session, last) -> last == null || last.isPlanned() ? new StatementJoins() : last);
  }

  private synchronized boolean isPlanned() {
    return !options.isEmpty();
  }

  /** Refuses a join that the planner may take for an earlier one with other options. */
  synchronized void add(DynamicTableFactory.Context source, RowType columns, RowType keys) {
    Map<String, String> given = source.getCatalogTable().getOptions();
    List<Object> join = List.of(source.getObjectIdentifier(), columns, keys);
    if (!options.computeIfAbsent(join, unused -> given).equals(given)) {
      throw new InvalidInputException(
          String.format(
              "table %s is joined twice by %s with different OPTIONS hints, which Flink may take"
                  + " for one join; declare the table, or its catalog, once for each",
              source.getObjectIdentifier().asSummaryString(), keys.getFieldNames()));
    }
  }
}
