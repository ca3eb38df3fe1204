package io.lanceindexer.spark;

import io.lanceindexer.spark.internal.sql.Arguments;
import io.lanceindexer.spark.internal.sql.Parameter;
import io.lanceindexer.spark.internal.table.SessionTable;
import io.lanceindexer.spark.internal.table.TableName;
import io.lanceindexer.spark.internal.table.TimeTravel;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.SparkSession;

/** The parameters with which procedures and table functions choose a table. */
final class TableArguments {
  static final Parameter TABLE =
      Parameter.required("table", "STRING", "The table's name or location");
  static final Parameter BRANCH = Parameter.optional("branch", "STRING", "A branch of the table");
  static final Parameter VERSION =
      Parameter.optional("version", "STRING", "A version's number, or a tag");
  static final Parameter TIMESTAMP =
      Parameter.optional("timestamp", "TIMESTAMP", "Takes the version that was the latest then");

  private TableArguments() {}

  static SessionTable choose(TableName name, Arguments arguments) {
    Map<String, String> given = new HashMap<>();
    for (Parameter parameter : List.of(BRANCH, VERSION, TIMESTAMP)) {
      arguments
          .find(parameter.name(), String.class)
          .ifPresent(value -> given.put(parameter.name(), value));
    }
    return TimeTravel.take(SessionTable.named(SparkSession.active(), name), given);
  }
}
