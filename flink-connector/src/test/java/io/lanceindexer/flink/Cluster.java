package io.lanceindexer.flink;

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.JobID;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.metrics.Counter;
import org.apache.flink.metrics.Gauge;
import org.apache.flink.metrics.Metric;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.runtime.testutils.CommonTestUtils;
import org.apache.flink.runtime.testutils.InMemoryReporter;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.util.TestStreamEnvironment;
import org.apache.flink.test.util.TestUtils;
import org.apache.flink.util.ExceptionUtils;
import org.apache.flink.util.FileUtils;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.BeforeAllCallback;
import org.junit.jupiter.api.extension.ExtensionContext;

/** One MiniCluster for all tests. A job that a test leaves running is cancelled. */
final class Cluster implements BeforeAllCallback, AfterEachCallback {
  private static final Duration PATIENCE = Duration.ofSeconds(60);
  private static InMemoryReporter metrics;
  private static MiniCluster cluster;
  private static Path temporaryFolder;

  @Override
  public void beforeAll(ExtensionContext context) throws Exception {
    if (cluster != null) {
      return;
    }
    Configuration configuration = new Configuration();
    for (String key : "jobmanager.bind-host taskmanager.bind-host rest.bind-address".split(" ")) {
      configuration.setString(key, "127.0.0.1");
    }
    temporaryFolder = Files.createTempDirectory("flink-io-tmp-dirs").toRealPath();
    Runtime.getRuntime()
        .addShutdownHook(
            new Thread(() -> FileUtils.deleteDirectoryQuietly(temporaryFolder.toFile())));
    configuration.setString("io.tmp.dirs", temporaryFolder.toString());
    configuration.setString("rest.bind-port", "0");
    configuration.setString("taskmanager.memory.network.min", "256m");
    configuration.setString("taskmanager.memory.network.max", "256m");
    configuration.setString("slot.request.max-interval", "1ms");
    configuration.setString("slotmanager.requirement-check.delay", "1ms");
    metrics = InMemoryReporter.createWithRetainedMetrics();
    metrics.addToConfiguration(configuration);
    cluster =
        new MiniCluster(
            new MiniClusterConfiguration.Builder()
                .setConfiguration(configuration)
                .setNumSlotsPerTaskManager(6)
                .build());
    cluster.start();
    TestStreamEnvironment.setAsContext(cluster, 2);
    context.getRoot().getStore(ExtensionContext.Namespace.GLOBAL).put(Cluster.class, cluster);
  }

  @Override
  public void afterEach(ExtensionContext context) throws Exception {
    for (var job : cluster.listJobs().get()) {
      if (!job.getJobState().isTerminalState()) {
        cluster.cancelJob(job.getJobId());
        cluster.requestJobResult(job.getJobId()).get();
      }
    }
  }

  /** An environment with options given as {@code key=value}. */
  static StreamExecutionEnvironment environment(int parallelism, String... options) {
    Configuration configuration = new Configuration();
    configuration.setString("restart-strategy.type", "fixed-delay");
    configuration.setString("restart-strategy.fixed-delay.attempts", "1000");
    configuration.setString("restart-strategy.fixed-delay.delay", "50ms");
    configuration.setString("execution.buffer-timeout.interval", "5ms");
    for (String option : options) {
      configuration.setString(option.split("=")[0], option.split("=")[1]);
    }
    if (List.of(options).contains(ExactlyOnceTest.BY_HAND)) {
      // Flink 2 waits only this long for a checkpoint when it starts its scheduler again.
      configuration.setString("execution.checkpointing.min-pause", "365d");
    }
    return StreamExecutionEnvironment.getExecutionEnvironment(configuration)
        .setParallelism(parallelism);
  }

  /** Completes a checkpoint, once all tasks run, and gives its path. */
  static String checkpoint(JobClient job) throws Exception {
    String[] path = {null};
    await(
        "a checkpoint",
        () -> {
          try {
            path[0] = cluster.triggerCheckpoint(job.getJobID()).get();
            return true;
          } catch (ExecutionException e) {
            if (job.getJobStatus().get().isTerminalState()) {
              job.getJobExecutionResult().get();
            }
            return false;
          }
        });
    return path[0];
  }

  /** Starts a checkpoint, which may fail with the job. */
  static void triggerCheckpoint(JobClient job) {
    cluster.triggerCheckpoint(job.getJobID());
  }

  static void finish(JobClient job) throws Exception {
    job.getJobExecutionResult().get(PATIENCE.toSeconds(), TimeUnit.SECONDS);
  }

  /** Stops the job with a savepoint in {@code folder}, and gives its path. */
  static String stop(JobClient job, Path folder, boolean drain) throws Exception {
    awaitRunning(job);
    String savepoint =
        job.stopWithSavepoint(drain, folder.toUri().toString(), SavepointFormatType.CANONICAL)
            .get();
    finish(job);
    return savepoint;
  }

  /** Waits until the job has failed for good, and gives the stack trace. */
  static String failure(JobClient job) throws Exception {
    try {
      finish(job);
    } catch (ExecutionException e) {
      return ExceptionUtils.stringifyException(e);
    }
    throw new AssertionError("the job finished");
  }

  static void awaitRunning(JobClient job) throws Exception {
    CommonTestUtils.waitForAllTaskRunning(cluster, job.getJobID(), false);
  }

  static long checkpointId(String savepoint) throws Exception {
    return TestUtils.loadCheckpointMetadata(savepoint).getCheckpointId();
  }

  /** The cluster's {@code io.tmp.dirs}. */
  static Path temporaryFolder() {
    return temporaryFolder;
  }

  static long rowsWritten(JobClient job) {
    return metric(job, "numRecordsSend");
  }

  /** The sum of the counters or gauges whose identifier ends in {@code name}. */
  static long metric(JobClient job, String name) {
    long sum = 0;
    for (Metric metric : metrics(job.getJobID(), name)) {
      sum +=
          metric instanceof Counter
              ? ((Counter) metric).getCount()
              : ((Number) ((Gauge<?>) metric).getValue()).longValue();
    }
    return sum;
  }

  static long jobsNamed(String name) throws Exception {
    return cluster.listJobs().get().stream().filter(job -> job.getJobName().equals(name)).count();
  }

  /** The metrics of all subtasks whose identifier ends in {@code suffix}. */
  static Iterable<Metric> metrics(JobID job, String suffix) {
    return metrics.findMetrics(job, suffix + "$").values();
  }

  /** The records that reached the one subtask of an operator. */
  static long recordsIn(JobID job, String operator) {
    return metrics
        .findOperatorMetricGroups(job, operator)
        .get(0)
        .getIOMetricGroup()
        .getNumRecordsInCounter()
        .getCount();
  }

  static void await(String what, Callable<Boolean> condition) throws Exception {
    long deadline = System.nanoTime() + PATIENCE.toNanos();
    while (!condition.call()) {
      if (System.nanoTime() > deadline) {
        throw new AssertionError("waited in vain for " + what);
      }
      Thread.sleep(40);
    }
  }
}
