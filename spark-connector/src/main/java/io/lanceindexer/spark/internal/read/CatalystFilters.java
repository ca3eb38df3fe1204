package io.lanceindexer.spark.internal.read;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;

/**
 * Gives our tables the filters that Spark's data source API has no words for. It runs when filters
 * have come down to their tables, just before Spark builds the scans.
 */
public final class CatalystFilters extends Rule<LogicalPlan> {
  @Override
  public LogicalPlan apply(LogicalPlan plan) {
    LogicalPlan below = plan instanceof Filter ? ((Filter) plan).child() : null;
    return below instanceof DataSourceV2Relation
            && ((DataSourceV2Relation) below).table() instanceof ReadableTable
        ? push((Filter) plan, (DataSourceV2Relation) below)
        : plan.mapChildren(this::apply);
  }

  private static LogicalPlan push(Filter filter, DataSourceV2Relation relation) {
    List<Expression> conditions =
        Catalyst.conjuncts(Catalyst.spelledAsIn(relation, filter.condition()));
    if (conditions.stream().noneMatch(CatalystPredicates::needsExtension)) {
      return filter;
    }
    PinnedTable table = ((ReadableTable) relation.table()).pin(relation.options());
    CatalystPredicates translator = new CatalystPredicates(table.schema());
    List<Expression> applied = new ArrayList<>();
    Filters filters = Filters.NONE.with(table, conditions, translator::toJson, applied);
    conditions.removeAll(applied);

    // The constructor differs among Spark's releases.
    Object[] arguments = new Object[relation.productArity()];
    Arrays.setAll(arguments, relation::productElement);
    arguments[0] = new FilteredTable(relation.table().name(), table, filters);
    return Catalyst.filtered(relation.makeCopy(arguments), conditions);
  }
}
