package io.lanceindexer.flink.jobs;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.functions.ScalarFunction;

/** Runs the SQL statements in a file in turn. PyPI's distribution cannot run the SQL client. */
public final class RunSql {
  private RunSql() {}

  public static void main(String[] arguments) throws Exception {
    TableEnvironment sql = TableEnvironment.create(EnvironmentSettings.inStreamingMode());
    sql.createTemporarySystemFunction("fail_once", FailOnce.class);
    for (String statement : Files.readString(Path.of(arguments[0])).split(";\n", 0)) {
      sql.executeSql(statement).await();
    }
  }

  /** Passes ids on slowly until a file appears. It then fails once, and is quick from there on. */
  public static final class FailOnce extends ScalarFunction {
    private static final long serialVersionUID = 1L;

    public Long eval(Long id, String trigger) throws IOException, InterruptedException {
      Path failed = Path.of(trigger + ".failed");
      if (Files.exists(Path.of(trigger))) {
        Files.move(Path.of(trigger), failed);
        throw new IOException("a failure that the test asked for");
      }
      if (!Files.exists(failed)) {
        Thread.sleep(50);
      }
      return id;
    }
  }
}
