package io.lanceindexer.spark.internal.read;

import io.lanceindexer.internal.query.ReadPlan;
import java.util.ArrayList;
import java.util.Arrays;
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
public final class RowScanBuilder
    implements SupportsPushDownV2Filters,
        SupportsPushDownRequiredColumns,
        SupportsPushDownLimit,
        SupportsPushDownAggregates {
  private final PinnedTable table;
  private final List<Predicate> pushed = new ArrayList<>();
  private final List<String> filters = new ArrayList<>();
  private StructType columns;
  private OptionalLong limit = OptionalLong.empty();
  private int counts;

  public RowScanBuilder(PinnedTable table) {
    this.table = table;
    this.columns = table.schema();
  }

  @Override
  public Predicate[] pushPredicates(Predicate[] offered) {
    Predicates translator = new Predicates(table.schema());
    List<Predicate> left = new ArrayList<>();
    List<Predicate> translated = new ArrayList<>();
    List<String> translations = new ArrayList<>();
    for (Predicate predicate : offered) {
      translator
          .toJson(predicate)
          .ifPresentOrElse(
              json -> {
                translated.add(predicate);
                translations.add(json);
              },
              () -> left.add(predicate));
    }
    List<Boolean> accepted = table.canPush(translations);
    for (int i = 0; i < translated.size(); i++) {
      if (accepted.get(i)) {
        pushed.add(translated.get(i));
        filters.add(translations.get(i));
      } else {
        left.add(translated.get(i));
      }
    }
    return left.toArray(Predicate[]::new);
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
    return new RowScan(table, plan, schema, counts > 0, describe(plan));
  }

  private String describe(ReadPlan plan) {
    return "Lance indexes: "
        + plan.indexes()
        + ", fragments: "
        + plan.fragments()
        + " of "
        + plan.tableFragments()
        + ", pushed filters: "
        + pushed
        + (limit.isPresent() ? ", pushed limit: " + limit.getAsLong() : "")
        + (counts > 0 ? ", pushed count" : "");
  }
}
