package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.CancelledException;
import io.lanceindexer.ConflictException;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.LanceIndexerException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.spark.internal.hadoop.HadoopStorage;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Predicate;
import org.apache.hadoop.conf.Configuration;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaFutureAction;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.util.TaskCompletionListener;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class FaultsTest extends SparkTestBase {
  private static final int PARTITIONS = 7;

  private CreateAction create() {
    return table.create("i", "amount", "btree").option("build_partitions", PARTITIONS);
  }

  private static void beforeFirstTaskOf(String job, Runnable action) {
    AtomicBoolean done = new AtomicBoolean();
    TaskProbe.beforeEachTask(
        task -> {
          if (TaskProbe.jobOf(task).equals(job) && !done.getAndSet(true)) {
            action.run();
          }
        });
  }

  /** Tasks of a build's last Spark stage, which has more of them than the table has fragments. */
  private static boolean isBuild(TaskContext task, int from) {
    return task.numPartitions() == PARTITIONS && task.partitionId() >= from;
  }

  /** Holds both slots with tasks that {@code hold} picks, and then interrupts the build. */
  private static void interrupt(CreateAction create, Predicate<TaskContext> hold) {
    Thread driver = Thread.currentThread();
    AtomicBoolean oneHeld = new AtomicBoolean();
    TaskProbe.beforeEachTask(
        task -> {
          if (hold.test(task)) {
            if (oneHeld.getAndSet(true)) {
              driver.interrupt();
            }
            await(task::isInterrupted);
          }
        });
    assertThatThrownBy(create::execute).isInstanceOf(CancelledException.class);
    assertThat(Thread.interrupted()).isTrue();
    await(() -> TaskProbe.running() == 0);
    TaskProbe.reset();
  }

  @Test
  void anInterruptedBuildResumesWithThePartitionsThatAreLeft() {
    writeEvents();
    interrupt(create(), task -> isBuild(task, 4));
    assertThat(indexNames()).isEmpty();

    create().execute();
    assertThat(TaskProbe.stagesOf("split and build").get(1)).hasSize(PARTITIONS - 4);
    assertAnswersAsScan("i", "amount");
  }

  @Test
  void anInterruptedSortStartsItsSegmentAgain() {
    writeEvents();
    CreateAction create = create().option("sort", "engine");
    interrupt(create, task -> isBuild(task, 4));
    create.execute();
    assertAnswersAsScan("i", "amount");
  }

  @Test
  void cleanRemovesWhatAnAbandonedBuildLeft() {
    writeEvents();
    interrupt(create(), task -> isBuild(task, 4));
    String files =
        "[f for f in Path(path).glob('_index*/**/*') if f.is_file()] +"
            + " list(Path(path).glob('_indices/**/*.*'))";
    python("import os", "for file in " + files + ": os.utime(file, (0, 0))");

    assertThat(table.clean(Duration.ofHours(1), true).builds()).containsExactly("i");
    assertThat(python("print(len(" + files + "))")).isNotEqualTo("0");
    assertThat(table.clean(Duration.ofHours(1), false).files()).isPositive();
    assertThat(python("print(len(" + files + "))")).isEqualTo("0");
  }

  @ParameterizedTest
  @ValueSource(strings = {"native", "engine"})
  void aFailedReplacementLeavesTheOldIndexAnswering(String sort) {
    writeEvents();
    String old = table.create("i", "id", "btree").execute().segments().get(0).toString();
    TaskProbe.beforeEachTask(
        task -> {
          if (isBuild(task, 2)) {
            task.addTaskCompletionListener(
                (TaskCompletionListener)
                    done -> {
                      throw new IllegalStateException("this worker is broken");
                    });
          }
        });
    assertThatThrownBy(create().option("sort", sort).replace(true)::execute)
        .isInstanceOf(LanceIndexerException.class)
        .hasMessageContaining("this worker is broken");
    assertThat(python("print(*segment_ids(table(), 'i'))")).isEqualTo(old);
    assertAnswersAsScan("i", "id");
  }

  @Test
  void plansAgainWhenTheFragmentsThatTasksReadAreGone() {
    writeEvents();
    beforeFirstTaskOf(
        "split and build",
        () ->
            python(
                "import datetime",
                "table().optimize.compact_files()",
                "table().cleanup_old_versions(datetime.timedelta(0))"));
    assertThat(create().execute().fragments()).isEqualTo(1);
    assertAnswersAsScan("i", "amount");
  }

  @Test
  void anIndexDroppedDuringItsRefreshStaysDropped() {
    writeEvents();
    create().train(false).execute();
    beforeFirstTaskOf("merge", () -> python("table().drop_index('i')"));
    assertThatThrownBy(table.refresh("i")::execute).isInstanceOf(ConflictException.class);
    assertThat(indexNames()).isEmpty();
  }

  @Test
  void aKilledTaskStopsItsNativeCallWithoutAnInterrupt() throws Exception {
    try (ServerSocket silentStore = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"))) {
      String uri = "s3://bucket/table.lance";
      Map<String, String> store =
          Map.of(
              "aws_endpoint", "http://127.0.0.1:" + silentStore.getLocalPort(),
              "aws_allow_http", "true",
              "aws_region", "us-east-1",
              "aws_access_key_id", "dummy-id",
              "aws_secret_access_key", "dummy-secret",
              "timeout", "1h");
      TableAccess access =
          new TableAccess(
              TableSettings.of(uri).storageOptions(store),
              new HadoopStorage(uri, () -> new Configuration(false)));
      JavaFutureAction<Void> job =
          new JavaSparkContext(SPARK.sparkContext())
              .parallelize(List.of(0), 1)
              .foreachAsync(zero -> OpenTable.inTask(access).call(DistributedIndexBuilder::list));

      try (Socket request = silentStore.accept()) {
        assertThat(request.getInputStream().read()).isPositive();
        assertThat(TaskProbe.running()).isOne();
        job.cancel(true);
        await(() -> TaskProbe.running() == 0);
      }
    }
  }
}
