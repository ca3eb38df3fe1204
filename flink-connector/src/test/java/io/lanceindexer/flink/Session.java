package io.lanceindexer.flink;

import static org.assertj.core.api.Assertions.catchThrowable;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.ExplainDetail;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.types.Row;
import org.apache.flink.util.CollectionUtil;
import org.apache.flink.util.ExceptionUtils;

/** SQL on the {@link Cluster}, for the tests that read. Its jobs do not restart unless told to. */
final class Session {
  final StreamExecutionEnvironment environment;
  final StreamTableEnvironment sql;

  Session(int parallelism, String... options) {
    List<String> all = new ArrayList<>(List.of("restart-strategy.type=none"));
    all.addAll(List.of(options));
    environment = Cluster.environment(parallelism, all.toArray(String[]::new));
    sql = StreamTableEnvironment.create(environment);
  }

  /** Builds indexes given as {@code column:type}, each named {@code by_column}. */
  static void index(Path table, String... indexes) {
    List<IndexConfig> configs = new ArrayList<>();
    for (String index : indexes) {
      String[] parts = index.split(":");
      configs.add(IndexConfig.of("by_" + parts[0], parts[0], parts[1]));
    }
    try (DistributedIndexBuilder builder = DistributedIndexBuilder.open(table.toString())) {
      builder.executeAll(configs);
    }
  }

  /** Declares a table anew, with options given as {@code key=value}. */
  void declare(String name, String columns, Path table, String... options) {
    StringBuilder clause = new StringBuilder();
    for (String option : options) {
      clause.append(", '").append(option.replaceFirst("=", "' = '")).append("'");
    }
    sql.executeSql("DROP TEMPORARY TABLE IF EXISTS " + name);
    sql.executeSql(
        String.format(
            "CREATE TEMPORARY TABLE %s (%s) WITH ('connector' = 'lance-indexer', 'path' = '%s'%s)",
            name, columns, table, clause));
  }

  JobClient start(String insert) {
    return sql.executeSql(insert).getJobClient().orElseThrow();
  }

  List<Row> rows(String query) {
    return CollectionUtil.iteratorToList(sql.executeSql(query).collect());
  }

  /** Each row as its fields, apart by spaces. */
  List<String> lines(String query) {
    return rows(query).stream().map(Session::line).collect(Collectors.toList());
  }

  static String line(Row row) {
    List<String> fields = new ArrayList<>();
    for (int i = 0; i < row.getArity(); i++) {
      fields.add(String.valueOf(row.getField(i)));
    }
    return String.join(" ", fields);
  }

  String plan(String query) {
    return sql.explainSql(query, ExplainDetail.JSON_EXECUTION_PLAN);
  }

  /** The stack trace of a query that is refused before a job starts. */
  String refusal(String query) {
    return ExceptionUtils.stringifyException(catchThrowable(() -> sql.explainSql(query)));
  }

  /** The stack trace of a query whose job fails. */
  String failure(String query) {
    return ExceptionUtils.stringifyException(catchThrowable(() -> rows(query)));
  }
}
