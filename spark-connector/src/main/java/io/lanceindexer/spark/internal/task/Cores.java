package io.lanceindexer.spark.internal.task;

import java.util.OptionalInt;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.spark.SparkConf;

/** Reads from an application's settings how many cores it has been given. */
public final class Cores {
  private static final String OF_EXECUTOR = "spark.executor.cores";
  private static final Pattern LOCAL = Pattern.compile("local(?:\\[(\\d+|\\*).*])?");

  private Cores() {}

  /**
   * The tasks that can run at once. It counts executors that have been asked for and have yet to
   * come, or a build at the start of an application would be sized for the first few.
   */
  public static int slots(SparkConf conf, int defaultParallelism) {
    double cores = defaultParallelism;
    if (!isLocal(conf)) {
      boolean dynamic = conf.getBoolean("spark.dynamicAllocation.enabled", false);
      int executors =
          conf.getInt(
              dynamic ? "spark.dynamicAllocation.maxExecutors" : "spark.executor.instances", 0);
      if (executors < Integer.MAX_VALUE) {
        cores = Math.max(cores, (double) executors * ofExecutor(conf).orElse(1));
      }
      int max = conf.getInt("spark.cores.max", Integer.MAX_VALUE);
      if (max < Integer.MAX_VALUE) {
        cores = Math.max(cores, max);
      }
    }
    return (int) Math.max(1, cores / conf.getDouble("spark.task.cpus", 1));
  }

  /** Whether the driver's process runs the tasks. */
  public static boolean isLocal(SparkConf conf) {
    return LOCAL.matcher(conf.get("spark.master", "")).matches();
  }

  /** Empty where an executor has its whole machine. */
  public static OptionalInt ofExecutor(SparkConf conf) {
    String master = conf.get("spark.master", "");
    Matcher local = LOCAL.matcher(master);
    if (local.matches()) {
      String threads = local.group(1) == null ? "1" : local.group(1);
      return threads.equals("*") ? OptionalInt.empty() : OptionalInt.of(Integer.parseInt(threads));
    }
    boolean oneByDefault = master.equals("yarn") || master.startsWith("k8s:");
    return conf.contains(OF_EXECUTOR) || oneByDefault
        ? OptionalInt.of(conf.getInt(OF_EXECUTOR, 1))
        : OptionalInt.empty();
  }
}
