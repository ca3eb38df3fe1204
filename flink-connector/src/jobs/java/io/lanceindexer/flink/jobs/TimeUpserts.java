package io.lanceindexer.flink.jobs;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.LanceSink;
import io.lanceindexer.internal.append.AppendTable;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.JobID;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.execution.ExecutionState;
import org.apache.flink.runtime.executiongraph.AccessExecutionVertex;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.runtime.typeutils.RowDataSerializer;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.utils.LogicalTypeParser;
import org.apache.flink.util.Collector;

/**
 * Times an upserting job that takes one checkpoint for each batch of changes.
 *
 * <p>The argument is the Flink type, whose first column is the key. Each line of the input is the
 * path of a table and that of an Arrow stream, apart by a tab. Every batch must have a new key. The
 * answer has a line for each batch: the seconds from its first row until a reader sees it, and the
 * process's CPU seconds meanwhile.
 */
public final class TimeUpserts {
  private static final BlockingQueue<List<RowData>> NEXT = new SynchronousQueue<>();
  private static final int CORES = Runtime.getRuntime().availableProcessors();

  private TimeUpserts() {}

  @SuppressWarnings("try") // Nothing interrupts the closing of the cluster.
  public static void main(String[] arguments) throws Exception {
    RowType type = (RowType) LogicalTypeParser.parse(arguments[0], TimeSink.class.getClassLoader());
    MiniClusterConfiguration.Builder settings = new MiniClusterConfiguration.Builder();
    settings.setConfiguration(TimeSink.loopback()).setNumSlotsPerTaskManager(CORES);
    try (MiniCluster cluster = new MiniCluster(settings.build())) {
      cluster.start();
      BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
      for (String line = requests.readLine(); line != null; line = requests.readLine()) {
        String[] paths = line.split("\t", -1);
        JobID job = start(cluster, paths[0], type);
        try (AppendTable table = new AppendTable(TableSettings.of(paths[0]))) {
          for (List<RowData> batch :
              TimeSink.load(Path.of(paths[1]), new RowDataSerializer(type))) {
            System.out.println(time(cluster, job, table, batch));
          }
        }
        cluster.cancelJob(job).get();
        cluster.requestJobResult(job).get();
      }
    }
  }

  private static JobID start(MiniCluster cluster, String table, RowType type) throws Exception {
    Configuration byHand = new Configuration();
    byHand.setString("execution.checkpointing.interval", "365d");
    byHand.setString("execution.checkpointing.min-pause", "365d");
    byHand.setString("execution.checkpointing.dir", Path.of(table + ".state").toUri().toString());
    byHand.setString("restart-strategy.type", "none");
    StreamExecutionEnvironment environment = new StreamExecutionEnvironment(byHand);
    environment.setParallelism(1).getConfig().enableObjectReuse();
    TypeInformation<RowData> rows = InternalTypeInfo.of(type);
    LanceSink.to(table, type)
        .primaryKey(type.getFieldNames().get(0))
        .parallelism(CORES)
        .attach(environment.fromSequence(0, Long.MAX_VALUE / 2).flatMap(TimeUpserts::send, rows));
    JobID job = cluster.submitJob(environment.getStreamGraph().getJobGraph()).get().getJobID();
    while (!isRunning(cluster, job)) {
      pause(cluster, job);
    }
    return job;
  }

  /** Sends a whole batch between two barriers. */
  private static void send(Long tick, Collector<RowData> out) throws InterruptedException {
    List<RowData> batch = NEXT.poll(2, TimeUnit.MILLISECONDS);
    if (batch != null) {
      batch.forEach(out::collect);
    }
  }

  private static String time(MiniCluster cluster, JobID job, AppendTable table, List<RowData> batch)
      throws Exception {
    long rows = table.summary().rows;
    Duration cpu = cpu();
    long start = System.nanoTime();
    while (!NEXT.offer(batch, 1, TimeUnit.SECONDS)) {
      pause(cluster, job);
    }
    cluster.triggerCheckpoint(job).get();
    while (table.summary().rows == rows) {
      pause(cluster, job);
    }
    return (System.nanoTime() - start) / 1e9 + " " + cpu().minus(cpu).toNanos() / 1e9;
  }

  private static boolean isRunning(MiniCluster cluster, JobID job) throws Exception {
    boolean any = false;
    for (AccessExecutionVertex task :
        cluster.getExecutionGraph(job).get().getAllExecutionVertices()) {
      if (task.getExecutionState() != ExecutionState.RUNNING) {
        return false;
      }
      any = true;
    }
    return any;
  }

  private static void pause(MiniCluster cluster, JobID job) throws Exception {
    if (cluster.getJobStatus(job).get().isTerminalState()) {
      Throwable cause = cluster.requestJobResult(job).get().getSerializedThrowable().orElse(null);
      throw new IllegalStateException("the job has ended", cause);
    }
    Thread.sleep(3);
  }

  private static Duration cpu() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow();
  }
}
