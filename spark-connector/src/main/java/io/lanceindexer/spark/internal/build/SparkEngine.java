package io.lanceindexer.spark.internal.build;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.PartitionResult;
import io.lanceindexer.Plan;
import io.lanceindexer.Remaining;
import io.lanceindexer.internal.Engine;
import io.lanceindexer.spark.internal.arrow.SparkSchemas;
import io.lanceindexer.spark.internal.table.TableAccess;
import io.lanceindexer.spark.internal.task.Jobs;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.types.StructType;

/** Runs each stage as a Spark job. Spark's own UI shows the progress, so no task is counted. */
public final class SparkEngine implements Engine {
  private final SparkSession spark;
  private final DistributedIndexBuilder table;
  private final Supplier<TableAccess> access;
  private final Jobs jobs;

  public SparkEngine(
      SparkSession spark,
      DistributedIndexBuilder table,
      Supplier<TableAccess> access,
      String index) {
    this.spark = spark;
    this.table = table;
    this.access = access;
    this.jobs = new Jobs(spark.sparkContext(), index);
  }

  @Override
  public List<PartitionResult> shuffle(Plan plan, Remaining remaining, TaskCounter counter) {
    List<PartitionResult> built = new ArrayList<>();
    if (plan.engineSorts()) {
      StructType keys = SparkSchemas.of(table.keySchema(plan));
      for (int segment : remaining.segments()) {
        if (plan.partitionsOf(segment).stream().anyMatch(remaining::needs)) {
          KeySort sort = new KeySort(access.get(), plan, segment, keys);
          built.addAll(shuffle("scan keys", plan.splitsOf(segment), sort));
        }
      }
    } else {
      BlockShuffle blocks = new BlockShuffle(access.get(), plan, remaining.partitions());
      built.addAll(shuffle("split", remaining.splits(), blocks));
    }
    return built;
  }

  @Override
  public <I extends Serializable> List<byte[]> run(
      String name, List<I> inputs, Task<I> task, Runnable onFinished) {
    StageScan scan =
        new StageScan(jobs.name(name), inputs, new ResultReaders<>(access.get(), task));
    return job(name, scan, Dataset::collectAsList).stream()
        .map(row -> row.<byte[]>getAs(0))
        .collect(Collectors.toList());
  }

  private <S extends StageScan.Readers & StageWrite.Writers> List<PartitionResult> shuffle(
      String stage, List<Integer> splits, S path) {
    StageScan scan = new StageScan(jobs.name(stage), splits, path);
    StageWrite write = new StageWrite(jobs.name("build"), path.schema(), path);
    return job(stage + " and build", scan, rows -> StageSource.write(rows, write)).results();
  }

  private <T> T job(String stage, StageScan scan, Function<Dataset<Row>, T> query) {
    return jobs.run(stage, () -> StageSource.read(spark, scan, query));
  }
}
