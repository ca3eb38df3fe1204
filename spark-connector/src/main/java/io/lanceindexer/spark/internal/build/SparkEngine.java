package io.lanceindexer.spark.internal.build;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Plan;
import io.lanceindexer.internal.engine.Engine;
import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Task;
import io.lanceindexer.spark.internal.arrow.SparkSchemas;
import io.lanceindexer.spark.internal.table.TableAccess;
import io.lanceindexer.spark.internal.task.Jobs;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.types.StructType;

/** Runs each round as a Spark job. Spark's own UI shows the progress, so no task is counted. */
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
  public Map<Integer, byte[]> shuffle(Round round, Runnable onSplit, Runnable onTask) {
    Plan plan = round.plan().map(Plan::fromBytes).filter(Plan::engineSorts).orElse(null);
    if (plan == null) {
      return shuffle("split", round.splits(), new BlockShuffle(access.get(), round));
    }
    StructType keys = SparkSchemas.of(table.keySchema(plan));
    Set<Integer> needed = Set.copyOf(round.taskNumbers());
    Map<Integer, byte[]> built = new HashMap<>();
    for (int segment = 0; segment < plan.segmentCount(); segment++) {
      if (plan.partitionsOf(segment).stream().anyMatch(needed::contains)) {
        KeySort sort = new KeySort(access.get(), plan, segment, keys);
        built.putAll(shuffle("scan keys", plan.splitsOf(segment), sort));
      }
    }
    return built;
  }

  @Override
  public List<byte[]> run(Round round, List<Task> tasks, Runnable onTask) {
    StageScan scan =
        new StageScan(jobs.name(round.name()), tasks, new ResultReaders(access.get(), round));
    return job(round.name(), scan, Dataset::collectAsList).stream()
        .map(row -> row.<byte[]>getAs(0))
        .collect(Collectors.toList());
  }

  private <S extends StageScan.Readers & StageWrite.Writers> Map<Integer, byte[]> shuffle(
      String stage, List<Integer> splits, S path) {
    StageScan scan = new StageScan(jobs.name(stage), splits, path);
    StageWrite write = new StageWrite(jobs.name("build"), path.schema(), path);
    return job(stage + " and build", scan, rows -> StageSource.write(rows, write)).results();
  }

  private <T> T job(String stage, StageScan scan, Function<Dataset<Row>, T> query) {
    return jobs.run(stage, () -> StageSource.read(spark, scan, query));
  }
}
