package io.lanceindexer.flink.jobs;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.LongBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.atomic.LongAdder;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;

/**
 * Times lookup joins on the column {@code id}.
 *
 * <p>The arguments are a table's path and its columns. Each line of the input is a file of
 * big-endian keys and the join's capacity, apart by a tab. Each answer is the job's seconds and the
 * number of its rows.
 */
public final class TimeLookup {
  private static final LongAdder ROWS = new LongAdder();
  private static LongBuffer keys = LongBuffer.allocate(0);

  private TimeLookup() {}

  public static void main(String[] arguments) throws Exception {
    BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = requests.readLine(); line != null; line = requests.readLine()) {
      String[] request = line.split("\t", -1);
      keys = ByteBuffer.wrap(Files.readAllBytes(Path.of(request[0]))).asLongBuffer();
      long millis = run(arguments[0], arguments[1], request[1]);
      System.out.println(millis / 1000.0 + " " + ROWS.sumThenReset());
    }
  }

  private static long run(String path, String columns, String capacity) throws Exception {
    Configuration loopback = new Configuration();
    for (String key :
        List.of("jobmanager.bind-host", "taskmanager.bind-host", "rest.bind-address")) {
      loopback.setString(key, "127.0.0.1");
    }
    StreamExecutionEnvironment environment =
        StreamExecutionEnvironment.createLocalEnvironment(
            Runtime.getRuntime().availableProcessors(), loopback);
    environment.getConfig().enableObjectReuse();
    StreamTableEnvironment sql = StreamTableEnvironment.create(environment);
    sql.getConfig().set("table.exec.async-lookup.buffer-capacity", capacity);
    sql.createTemporaryView(
        "wanted",
        environment.fromSequence(0, keys.limit() - 1L).map(at -> keys.get(at.intValue())),
        Schema.newBuilder().columnByExpression("arrived", "PROCTIME()").build());
    sql.executeSql(
        String.format(
            "CREATE TABLE t (%s) WITH ('connector' = 'lance-indexer', 'path' = '%s')",
            columns, path.replace("'", "''")));
    sql.toDataStream(
            sql.sqlQuery("SELECT t.* FROM wanted JOIN t FOR SYSTEM_TIME AS OF arrived ON id = f0"))
        .filter(
            row -> {
              ROWS.increment();
              return false;
            })
        .sinkTo(new DiscardingSink<>());
    return environment.execute().getNetRuntime();
  }
}
