package io.lanceindexer.spark;

import com.grack.nanojson.JsonObject;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.internal.query.Queries;
import io.lanceindexer.spark.internal.table.TableName;
import io.lanceindexer.spark.internal.task.ScalaCollections;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.RowFactory;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.analysis.ResolvedTable;
import org.apache.spark.sql.catalyst.analysis.UnresolvedTable;
import org.apache.spark.sql.catalyst.plans.logical.CreateIndex;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.connector.catalog.index.SupportsIndex;
import org.apache.spark.sql.connector.expressions.FieldReference;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.execution.CommandExecutionMode;
import org.apache.spark.sql.execution.command.ExplainCommand;

/** Answers {@code EXPLAIN CREATE INDEX} on our tables with the size of the build. */
final class ExplainCreateIndex extends Rule<LogicalPlan> {
  private final SparkSession spark;

  ExplainCreateIndex(SparkSession spark) {
    this.spark = spark;
  }

  @Override
  public LogicalPlan apply(LogicalPlan plan) {
    if (!(plan instanceof ExplainCommand) || !isOurs(((ExplainCommand) plan).logicalPlan())) {
      return plan;
    }
    LogicalPlan create =
        spark
            .sessionState()
            .executePlan(((ExplainCommand) plan).logicalPlan(), CommandExecutionMode.SKIP())
            .analyzed();
    return spark
        .createDataFrame(List.of(RowFactory.create(explain((CreateIndex) create))), plan.schema())
        .queryExecution()
        .analyzed();
  }

  private boolean isOurs(LogicalPlan statement) {
    LogicalPlan table = statement instanceof CreateIndex ? ((CreateIndex) statement).table() : null;
    return table instanceof UnresolvedTable
        && TableName.find(
                spark, ScalaCollections.list(((UnresolvedTable) table).multipartIdentifier()))
            .isPresent();
  }

  private static String explain(CreateIndex create) {
    IndexedTable table = (IndexedTable) ((ResolvedTable) create.table()).table();
    String heading = "== Lance index " + create.indexName() + " on " + table.name() + " ==\n";
    if (create.ignoreIfExists() && table.indexExists(create.indexName())) {
      return heading + "The index exists, so nothing would be built.\n";
    }
    IndexConfig config = config(table, create);
    JsonObject size = table.actions().onDriver(builder -> Queries.of(builder).estimate(config));
    StringBuilder text = new StringBuilder(heading);
    size.forEach((name, value) -> text.append(name).append(": ").append(value).append('\n'));
    return text.toString();
  }

  private static IndexConfig config(IndexedTable table, CreateIndex create) {
    List<NamedReference> columns = new ArrayList<>();
    List<Map.Entry<String, String>> options =
        new ArrayList<>(ScalaCollections.map(create.properties()).entrySet());
    if (!create.indexType().isEmpty()) {
      options.add(0, Map.entry(SupportsIndex.PROP_TYPE, create.indexType()));
    }
    for (var column : ScalaCollections.list(create.columns())) {
      columns.add(new FieldReference(column._1().name()));
      options.addAll(ScalaCollections.map(column._2()).entrySet());
    }
    return table.config(create.indexName(), columns, options);
  }
}
