package io.lanceindexer.spark;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import org.apache.spark.TaskContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.SparkPlugin;
import org.apache.spark.util.TaskCompletionListener;

/** Records the tasks that Spark starts, and lets a test act on a task's thread before it runs. */
public final class TaskProbe implements SparkPlugin, ExecutorPlugin {
  private static final List<TaskContext> STARTED = new CopyOnWriteArrayList<>();
  private static final AtomicInteger RUNNING = new AtomicInteger();
  private static volatile Consumer<TaskContext> action = task -> {};

  static void reset() {
    STARTED.clear();
    action = task -> {};
  }

  static void beforeEachTask(Consumer<TaskContext> next) {
    action = next;
  }

  static int running() {
    return RUNNING.get();
  }

  /** The stage of a build that a task belongs to, as its job's description ends. */
  static String jobOf(TaskContext task) {
    return String.valueOf(task.getLocalProperty("spark.job.description")).replaceAll(".*: ", "");
  }

  /** The tasks of each Spark stage of such jobs, in order. */
  static List<List<TaskContext>> stagesOf(String job) {
    Map<Integer, List<TaskContext>> stages =
        STARTED.stream()
            .filter(task -> jobOf(task).equals(job))
            .collect(
                Collectors.groupingBy(TaskContext::stageId, TreeMap::new, Collectors.toList()));
    return new ArrayList<>(stages.values());
  }

  @Override
  public DriverPlugin driverPlugin() {
    return null;
  }

  @Override
  public ExecutorPlugin executorPlugin() {
    return this;
  }

  /** Completion listeners run in reverse order, so a task counts until all its others have run. */
  @Override
  public void onTaskStart() {
    TaskContext task = TaskContext.get();
    RUNNING.incrementAndGet();
    task.addTaskCompletionListener((TaskCompletionListener) ended -> RUNNING.decrementAndGet());
    STARTED.add(task);
    action.accept(task);
  }
}
