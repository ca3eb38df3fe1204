package io.lanceindexer.spark.internal.task;

import java.util.UUID;
import java.util.function.Supplier;
import org.apache.spark.SparkContext;

/** Names the jobs that work on one index, and sees that none outlives its caller's wait. */
public final class Jobs {
  private static final String DESCRIPTION = "spark.job.description";

  private final SparkContext context;
  private final String index;

  public Jobs(SparkContext context, String index) {
    this.context = context;
    this.index = index;
  }

  /** What Spark's UI and plans show for a stage. */
  public static String name(String index, String stage) {
    return "Lance index " + index + ": " + stage;
  }

  public String name(String stage) {
    return name(index, stage);
  }

  /** Spark leaves a job running when the thread that waits for it is interrupted. This does not. */
  public <T> T run(String stage, Supplier<T> action) {
    String callersDescription = context.getLocalProperty(DESCRIPTION);
    String tag = "lance-indexer-" + UUID.randomUUID();
    context.setJobDescription(name(stage));
    context.addJobTag(tag);
    try {
      return action.get();
    } catch (Exception e) {
      if (!context.isStopped()) {
        context.cancelJobsWithTag(tag);
      }
      throw e;
    } finally {
      context.removeJobTag(tag);
      context.setJobDescription(callersDescription);
    }
  }
}
