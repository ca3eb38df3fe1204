package io.lanceindexer.spark.internal.search;

import io.lanceindexer.Search;
import io.lanceindexer.internal.engine.Driver;
import io.lanceindexer.internal.engine.Engine;
import io.lanceindexer.internal.engine.FirstRound;
import io.lanceindexer.internal.engine.Progress;
import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Task;
import io.lanceindexer.internal.engine.Worker;
import io.lanceindexer.spark.internal.arrow.BorrowedBatch;
import io.lanceindexer.spark.internal.arrow.RowCopier;
import io.lanceindexer.spark.internal.arrow.SparkSchemas;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import io.lanceindexer.spark.internal.task.Jobs;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.types.StructType;

/**
 * One search, whose winners the driver fetches. Its rounds are plain RDDs, which start sooner than
 * queries.
 */
public final class SearchRounds implements Engine {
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
      Round first = FirstRound.ofSearch(search.toString());
      BufferAllocator allocator = table.newAllocator();
      ArrowReader found =
          table.own(
              builder -> {
                Worker worker = Worker.of(builder);
                return new Driver(worker, this, Progress.NONE)
                    .run(first, last -> worker.finishQuery(last, allocator));
              });
      return table.call(builder -> copy(found));
    }
  }

  /** Results travel as bytes, which every serializer that Spark may be set to can carry. */
  @Override
  public List<byte[]> run(Round round, List<Task> tasks, Runnable onTask) {
    JavaSparkContext context = JavaSparkContext.fromSparkContext(spark.sparkContext());
    return new Jobs(context.sc(), search.index())
        .run(round.name(), () -> onExecutors(context, access, round, tasks));
  }

  @Override
  public Map<Integer, byte[]> shuffle(Round round, Runnable onSplit, Runnable onTask) {
    throw new UnsupportedOperationException("a search moves no blocks");
  }

  /**
   * The tasks go inside the function, because the session's serializer may not take their class.
   */
  private static List<byte[]> onExecutors(
      JavaSparkContext context, TableAccess access, Round round, List<Task> tasks) {
    Task[] shipped = tasks.toArray(Task[]::new);
    return context
        .parallelize(
            IntStream.range(0, shipped.length).boxed().collect(Collectors.toList()), shipped.length)
        .map(
            at -> {
              try (OpenTable table = OpenTable.forQuery(access)) {
                return table.call(builder -> Worker.of(builder).run(round, shipped[at]));
              }
            })
        .collect();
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
