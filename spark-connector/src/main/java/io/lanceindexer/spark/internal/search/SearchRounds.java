package io.lanceindexer.spark.internal.search;

import io.lanceindexer.CancelledException;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.LanceIndexerException;
import io.lanceindexer.Search;
import io.lanceindexer.internal.Queries;
import io.lanceindexer.internal.SearchPlan;
import io.lanceindexer.spark.internal.arrow.BorrowedBatch;
import io.lanceindexer.spark.internal.arrow.RowCopier;
import io.lanceindexer.spark.internal.arrow.SparkSchemas;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import io.lanceindexer.spark.internal.task.Jobs;
import java.io.IOException;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.commons.lang3.exception.ExceptionUtils;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.types.StructType;

/**
 * One search: a job that gathers statistics if the plan needs them, a job that searches, and the
 * fetch of the winners on the driver. The jobs are plain RDDs, which start sooner than queries.
 */
public final class SearchRounds {
  @FunctionalInterface
  private interface Work extends Serializable {
    byte[] run(DistributedIndexBuilder table, int task);
  }

  private final SparkSession spark;
  private final TableAccess access;
  private final Search search;

  public SearchRounds(SparkSession spark, TableAccess access, Search search) {
    this.spark = spark;
    this.access = access;
    this.search = search;
  }

  public Dataset<Row> run() {
    try (OpenTable table = OpenTable.forQuery(access)) {
      SearchPlan plan = table.call(builder -> Queries.of(builder).planSearch(search));
      List<byte[]> statistics =
          round(
              "gather statistics",
              plan.needsStatistics() ? plan.taskCount() : 0,
              (builder, task) -> Queries.of(builder).gatherStatistics(plan, task));
      List<byte[]> hits =
          round(
              "search",
              plan.taskCount(),
              (builder, task) -> Queries.of(builder).searchTask(plan, task, statistics));
      BufferAllocator allocator = table.newAllocator();
      ArrowReader found =
          table.own(builder -> Queries.of(builder).fetchHits(plan, hits, allocator));
      return table.call(builder -> copy(found));
    }
  }

  /** Results travel as bytes, which every serializer that Spark may be set to can carry. */
  private List<byte[]> round(String name, int tasks, Work work) {
    if (tasks == 0) {
      return List.of();
    }
    JavaSparkContext context = JavaSparkContext.fromSparkContext(spark.sparkContext());
    return new Jobs(context.sc(), search.index())
        .run(name, () -> await(start(context, access, tasks, work)));
  }

  private static Future<List<byte[]>> start(
      JavaSparkContext context, TableAccess access, int tasks, Work work) {
    return context
        .parallelize(IntStream.range(0, tasks).boxed().collect(Collectors.toList()), tasks)
        .map(
            task -> {
              try (OpenTable table = OpenTable.forQuery(access)) {
                return table.call(builder -> work.run(builder, task));
              }
            })
        .collectAsync();
  }

  private static <T> T await(Future<T> job) {
    try {
      return job.get();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new CancelledException("the thread was interrupted");
    } catch (ExecutionException e) {
      LanceIndexerException own = ExceptionUtils.throwableOfType(e, LanceIndexerException.class);
      throw own != null ? own : new LanceIndexerException("the search failed: " + e.getCause(), e);
    }
  }

  private Dataset<Row> copy(ArrowReader found) throws IOException {
    VectorSchemaRoot batch = found.getVectorSchemaRoot();
    StructType schema = SparkSchemas.of(batch.getSchema());
    Function<InternalRow, Row> copier = new RowCopier(schema).start();
    List<Row> rows = new ArrayList<>();
    while (found.loadNextBatch()) {
      new BorrowedBatch(batch.getFieldVectors(), batch.getRowCount())
          .rowIterator()
          .forEachRemaining(row -> rows.add(copier.apply(row)));
    }
    return spark.createDataFrame(rows, schema);
  }
}
