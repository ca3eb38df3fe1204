package io.lanceindexer.spark.internal.read;

import io.lanceindexer.internal.query.ReadPlan;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.OptionalLong;
import java.util.Set;
import org.apache.spark.sql.connector.expressions.aggregate.Aggregation;
import org.apache.spark.sql.connector.expressions.aggregate.CountStar;
import org.apache.spark.sql.connector.expressions.filter.Predicate;
import org.apache.spark.sql.connector.read.Scan;
import org.apache.spark.sql.connector.read.SupportsPushDownAggregates;
import org.apache.spark.sql.connector.read.SupportsPushDownLimit;
import org.apache.spark.sql.connector.read.SupportsPushDownRequiredColumns;
import org.apache.spark.sql.connector.read.SupportsPushDownV2Filters;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;

/** Takes from a query the columns, filters, limit and count that Lance can serve. */
final class RowScanBuilder
    implements SupportsPushDownV2Filters,
        SupportsPushDownRequiredColumns,
        SupportsPushDownLimit,
        SupportsPushDownAggregates {
  private final PinnedTable table;
  private final List<Predicate> pushed = new ArrayList<>();
  private Filters filters;
  private StructType columns;
  private OptionalLong limit = OptionalLong.empty();
  private int counts;

  RowScanBuilder(PinnedTable table, Filters filters) {
    this.table = table;
    this.filters = filters;
    this.columns = table.schema();
  }

  @Override
  public Predicate[] pushPredicates(Predicate[] offered) {
    Predicates translator = new Predicates(table.schema());
    filters = filters.with(table, List.of(offered), translator::toJson, pushed);
    Set<Predicate> taken = Collections.newSetFromMap(new IdentityHashMap<>());
    taken.addAll(pushed);
    return Arrays.stream(offered)
        .filter(filter -> !taken.contains(filter))
        .toArray(Predicate[]::new);
  }

  @Override
  public Predicate[] pushedPredicates() {
    return pushed.toArray(Predicate[]::new);
  }

  /** Reads whole top-level columns. Spark picks the members of a struct itself. */
  @Override
  public void pruneColumns(StructType required) {
    Set<String> names = Set.copyOf(List.of(required.fieldNames()));
    columns =
        new StructType(
            Arrays.stream(table.schema().fields())
                .filter(field -> names.contains(field.name()))
                .toArray(StructField[]::new));
    if (names.contains(RowId.NAME) && columns.getFieldIndex(RowId.NAME).isEmpty()) {
      columns = columns.add(required.apply(RowId.NAME));
    }
  }

  /** Each task stops at the limit, and Spark cuts the rest. */
  @Override
  public boolean pushLimit(int rows) {
    limit = OptionalLong.of(rows);
    return true;
  }

  /** Each task counts, and Spark adds up. */
  @Override
  public boolean pushAggregation(Aggregation aggregation) {
    if (aggregation.groupByExpressions().length == 0
        && Arrays.stream(aggregation.aggregateExpressions())
            .allMatch(CountStar.class::isInstance)) {
      counts = aggregation.aggregateExpressions().length;
    }
    return counts > 0;
  }

  @Override
  public Scan build() {
    ReadPlan plan =
        table.plan(counts > 0 ? List.of() : List.of(columns.fieldNames()), filters, limit);
    StructType schema = counts > 0 ? new StructType() : columns;
    for (int i = 0; i < counts; i++) {
      schema = schema.add("count_" + i, DataTypes.LongType, false);
    }
    return new RowScan(table, plan, filters, limit.isPresent(), schema, counts > 0, describe(plan));
  }

  private String describe(ReadPlan plan) {
    return "Lance indexes: "
        + plan.indexes()
        + ", fragments: "
        + plan.fragments()
        + " of "
        + plan.tableFragments()
        + ", pushed filters: "
        + filters
        + (limit.isPresent() ? ", pushed limit: " + limit.getAsLong() : "")
        + (counts > 0 ? ", pushed count" : "");
  }
}
