package io.lanceindexer.flink.internal.source;

import static java.util.stream.Collectors.toList;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexInfo;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Search;
import io.lanceindexer.flink.internal.rows.MembersReader;
import io.lanceindexer.internal.query.Queries;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.functions.AsyncVectorSearchFunction;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.types.logical.DoubleType;
import org.apache.flink.table.types.logical.LogicalTypeRoot;
import org.apache.flink.table.types.logical.RowType;
import org.jspecify.annotations.Nullable;

/** Finds the rows nearest to a vector, through a vector index. A row's score is its distance. */
@SuppressWarnings("NullAway.Init") // Flink calls open.
public final class NeighbourSearch extends AsyncVectorSearchFunction {
  private static final long serialVersionUID = 1L;
  private static final String DISTANCE = "_distance";

  private final Selection selection;
  private final RowType.RowField column;
  private final Duration maxStaleness;
  private final Search search;
  private transient BatchedJoin<double[]> join;

  /** The same in every call, since Flink takes only a constant. It does not tell it beforehand. */
  private transient volatile int limit;

  /**
   * Checks the columns, the index and the search's options.
   *
   * @param dimension the column's, if it is declared
   */
  public NeighbourSearch(
      Selection selection,
      RowType.RowField column,
      @Nullable Integer dimension,
      Map<String, String> options,
      Duration maxStaleness) {
    this.selection = selection;
    this.column = column;
    this.maxStaleness = maxStaleness;
    try (DistributedIndexBuilder table = selection.table.open()) {
      Queries queries = Queries.inOwnTypes(table);
      Schema stored = queries.readSchema(queries.pin(), selection.type.getFieldNames());
      MembersReader.check(selection.type, stored.getFields());
      ArrowType vectors = stored.findField(column.getName()).getType();
      if (dimension != null && !vectors.equals(new ArrowType.FixedSizeList(dimension))) {
        throw new InvalidInputException(
            String.format(
                "vector %s is declared with dimension %s, but is %s in the table",
                column.getName(), dimension, vectors));
      }
      search = searchOf(table, new TreeMap<>(options));
      queries.planJoin(search.limit(1));
    }
  }

  private Search searchOf(DistributedIndexBuilder table, Map<String, String> options) {
    List<String> columns =
        selection.type.getFieldNames().stream().map(NeighbourSearch::quoted).collect(toList());
    Search built = Search.neighbours(indexOf(table, options.remove("index"))).select(columns);
    for (Map.Entry<String, String> option : options.entrySet()) {
      built =
          option.getKey().equals("filter")
              ? built.filter(option.getValue())
              : built.option(option.getKey(), option.getValue());
    }
    return built;
  }

  private static String quoted(String name) {
    return "`" + name.replace("`", "``") + "`";
  }

  private String indexOf(DistributedIndexBuilder table, @Nullable String wanted) {
    List<String> spellings = List.of(column.getName(), quoted(column.getName()));
    List<String> names =
        table.list().stream()
            .filter(index -> spellings.contains(index.column()))
            .map(IndexInfo::name)
            .filter(name -> wanted == null || name.equals(wanted))
            .collect(toList());
    if (names.size() == 1) {
      return names.get(0);
    }
    String problem =
        names.isEmpty()
            ? "no index" + (wanted == null ? " to search" : " '" + wanted + "'")
            : "the indexes " + names + "; choose one with option 'search.index'";
    throw new InvalidInputException(
        "column " + column.getName() + " of table " + selection.table + " has " + problem);
  }

  @Override
  public void open(FunctionContext context) {
    List<RowType.RowField> fields = new ArrayList<>(selection.type.getFields());
    fields.add(new RowType.RowField(DISTANCE, new DoubleType()));
    BatchedJoin.Calls<double[]> calls =
        new BatchedJoin.Calls<>() {
          @Override
          public byte[] pin(DistributedIndexBuilder table) {
            return Queries.inOwnTypes(table).planJoin(search.limit(limit));
          }

          @Override
          public ArrowReader rows(
              DistributedIndexBuilder table,
              byte[] plan,
              List<double[]> vectors,
              BufferAllocator allocator) {
            return Queries.inOwnTypes(table)
                .joinNeighbours(plan, vectors.toArray(double[][]::new), allocator);
          }
        };
    join =
        new BatchedJoin<>(
            selection.table, new RowType(fields), maxStaleness, context.getMetricGroup(), calls);
  }

  @Override
  public CompletableFuture<Collection<RowData>> asyncVectorSearch(int topK, RowData query) {
    if (query.isNullAt(0)) {
      return CompletableFuture.completedFuture(List.of());
    }
    limit = topK;
    boolean ofFloats = column.getType().getChildren().get(0).is(LogicalTypeRoot.FLOAT);
    return join.ask(QueryVectors.read(query.getArray(0), ofFloats, column.getName()));
  }

  @Override
  public void close() {
    if (join != null) {
      join.close();
    }
  }
}
