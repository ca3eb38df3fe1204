package io.lanceindexer.spark.internal.search;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Search;
import io.lanceindexer.internal.query.Queries;
import io.lanceindexer.spark.internal.arrow.BorrowedBatch;
import io.lanceindexer.spark.internal.arrow.RowCopier;
import io.lanceindexer.spark.internal.arrow.SparkSchemas;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import io.lanceindexer.spark.internal.task.Jobs;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.NoSuchElementException;
import java.util.function.Function;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.spark.api.java.function.MapPartitionsFunction;
import org.apache.spark.sql.Column;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Encoders;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.RowFactory;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.NumericType;
import org.apache.spark.sql.types.StructType;
import org.jspecify.annotations.Nullable;

/**
 * Gives each row of a DataFrame its nearest neighbours. A task searches every segment for its own
 * rows, a batch at a time, so nothing is shuffled.
 */
public final class NeighbourJoin implements MapPartitionsFunction<Row, Row> {
  private static final long serialVersionUID = 1L;

  /** A struct, because the queries' columns are often named like the table's. */
  private static final String NEIGHBOUR = "neighbour";

  private static final int MAX_BATCH_VECTORS = 1024;
  private static final int MAX_BATCH_NEIGHBOURS = 1 << 14;

  private final TableAccess access;
  private final String index;
  private final int batchVectors;
  private final byte[] plan;
  private final RowCopier copier;

  private NeighbourJoin(TableAccess access, Search search, byte[] plan, StructType neighbour) {
    this.access = access;
    this.index = search.index();
    this.batchVectors =
        Math.max(1, Math.min(MAX_BATCH_NEIGHBOURS / search.limit(), MAX_BATCH_VECTORS));
    this.plan = plan;
    this.copier = new RowCopier(neighbour);
  }

  public static Dataset<Row> of(
      TableAccess access, Dataset<?> queries, String column, Search search) {
    Column vector = queries.col(column);
    DataType type = queries.select(vector).schema().fields()[0].dataType();
    if (!(type instanceof ArrayType && ((ArrayType) type).elementType() instanceof NumericType)) {
      throw new InvalidInputException(
          "the query column " + column + " must be an array of numbers, not " + type.sql());
    }
    if (Arrays.stream(queries.columns()).anyMatch(NEIGHBOUR::equalsIgnoreCase)) {
      throw new InvalidInputException(
          "the join adds the column " + NEIGHBOUR + ", so rename the one that the queries have");
    }
    try (OpenTable table = OpenTable.forQuery(access)) {
      byte[] plan = table.call(builder -> Queries.of(builder).planJoin(search));
      BufferAllocator allocator = table.newAllocator();
      ArrowReader none =
          table.own(
              builder -> Queries.of(builder).joinNeighbours(plan, new double[0][], allocator));
      List<Field> fields =
          table.call(builder -> none.getVectorSchemaRoot().getSchema().getFields());
      StructType neighbour = SparkSchemas.of(new Schema(fields.subList(1, fields.size())));
      // The query vector goes in the last column, which its neighbour then replaces.
      Column doubles = vector.cast(DataTypes.createArrayType(DataTypes.DoubleType));
      return queries
          .where(vector.isNotNull())
          .select(functions.col("*"), doubles.as(NEIGHBOUR))
          .mapPartitions(
              new NeighbourJoin(access, search, plan, neighbour),
              Encoders.row(queries.schema().add(NEIGHBOUR, neighbour, false)));
    }
  }

  @Override
  public Iterator<Row> call(Iterator<Row> queries) {
    OpenTable table = OpenTable.forQuery(access);
    BufferAllocator allocator = table.newAllocator();
    return table.own(builder -> new Joined(table, allocator, queries));
  }

  /** Spark shows this in plans. */
  @Override
  public String toString() {
    return Jobs.name(index, "join neighbours");
  }

  private static double[] vectorOf(Row query) {
    List<Double> values = query.getList(query.size() - 1);
    double[] vector = new double[values.size()];
    int at = 0;
    for (Double value : values) {
      if (value == null) {
        throw new InvalidInputException("a query vector holds a null");
      }
      vector[at++] = value;
    }
    return vector;
  }

  /** Copies one neighbour at a time to the heap. The first column of a result is its query. */
  private final class Joined implements Iterator<Row>, AutoCloseable {
    private final OpenTable table;
    private final BufferAllocator allocator;
    private final Iterator<Row> queries;
    private final Function<InternalRow, Row> copy = copier.start();
    private final List<Row> batchQueries = new ArrayList<>();
    private @Nullable ArrowReader found;
    private Iterator<InternalRow> queryIndexes = List.<InternalRow>of().iterator();
    private Iterator<InternalRow> neighbours = queryIndexes;

    Joined(OpenTable table, BufferAllocator allocator, Iterator<Row> queries) {
      this.table = table;
      this.allocator = allocator;
      this.queries = queries;
    }

    @Override
    public boolean hasNext() {
      while (!neighbours.hasNext()) {
        if (!table.call(builder -> loadNeighbours())) {
          if (!queries.hasNext()) {
            return false;
          }
          searchNextBatch();
        }
      }
      return true;
    }

    private boolean loadNeighbours() throws IOException {
      if (found == null) {
        return false;
      }
      if (!found.loadNextBatch()) {
        close();
        return false;
      }
      VectorSchemaRoot batch = found.getVectorSchemaRoot();
      List<FieldVector> columns = batch.getFieldVectors();
      int rows = batch.getRowCount();
      queryIndexes = new BorrowedBatch(columns.subList(0, 1), rows).rowIterator();
      neighbours = new BorrowedBatch(columns.subList(1, columns.size()), rows).rowIterator();
      return true;
    }

    private void searchNextBatch() {
      batchQueries.clear();
      while (batchQueries.size() < batchVectors && queries.hasNext()) {
        batchQueries.add(queries.next());
      }
      double[][] vectors =
          batchQueries.stream().map(NeighbourJoin::vectorOf).toArray(double[][]::new);
      found = table.call(builder -> Queries.of(builder).joinNeighbours(plan, vectors, allocator));
    }

    @Override
    public Row next() {
      if (!hasNext()) {
        throw new NoSuchElementException();
      }
      Row query = batchQueries.get(queryIndexes.next().getInt(0));
      Object[] values = new Object[query.size()];
      Arrays.setAll(values, query::get);
      values[values.length - 1] = copy.apply(neighbours.next());
      return RowFactory.create(values);
    }

    @Override
    public void close() throws IOException {
      ArrowReader open = found;
      found = null;
      if (open != null) {
        open.close();
      }
    }
  }
}
