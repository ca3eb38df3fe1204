package io.lanceindexer.flink.internal.source;

import static java.util.stream.Collectors.toList;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.flink.internal.rows.ArrowSchemas;
import io.lanceindexer.flink.internal.rows.MembersReader;
import io.lanceindexer.flink.internal.rows.RowBatch;
import io.lanceindexer.internal.query.Lookups;
import io.lanceindexer.internal.query.Queries;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.functions.AsyncLookupFunction;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.types.logical.RowType;

/** Finds the rows with a key, through a scalar index. */
@SuppressWarnings("NullAway.Init") // Flink calls open.
public final class KeyLookup extends AsyncLookupFunction {
  private static final long serialVersionUID = 1L;

  private final Selection selection;
  private final RowType keys;
  private final Duration maxStaleness;
  private transient BatchedJoin<RowData> join;

  /** Checks the columns, and that an index serves the {@code keys} among them. */
  public KeyLookup(Selection selection, RowType keys, Duration maxStaleness) {
    this.selection = selection;
    this.keys = keys;
    this.maxStaleness = maxStaleness;
    try (DistributedIndexBuilder table = selection.table.open()) {
      Schema rows = lookups(table).check(Queries.of(table).pin());
      List<Field> columns = rows.getFields().subList(1, rows.getFields().size());
      MembersReader.check(selection.type, columns);
      for (RowType.RowField key : keys.getFields()) {
        Field stored = columns.get(selection.type.getFieldIndex(key.getName()));
        if (MembersReader.rounds(key.getType(), stored)) {
          throw new InvalidInputException(
              String.format(
                  "key column %s is %s in the table, which is finer than the declared %s",
                  key.getName(), stored.getType(), key.getType()));
        }
      }
    }
  }

  private Lookups lookups(DistributedIndexBuilder table) {
    return Lookups.of(
        table, keys.getFieldNames(), selection.type.getFieldNames(), selection.filters.applied);
  }

  @Override
  public void open(FunctionContext context) {
    Schema keySchema = ArrowSchemas.of(keys, Map.of());
    BatchedJoin.Calls<RowData> calls =
        new BatchedJoin.Calls<>() {
          @Override
          public byte[] pin(DistributedIndexBuilder table) {
            return Queries.of(table).pin();
          }

          @Override
          public ArrowReader rows(
              DistributedIndexBuilder table,
              byte[] version,
              List<RowData> wanted,
              BufferAllocator allocator) {
            try (RowBatch batch = new RowBatch(keys, keySchema)) {
              wanted.forEach(batch::add);
              return lookups(table).rows(version, batch.vectors(), allocator);
            }
          }
        };
    join =
        new BatchedJoin<>(
            selection.table, selection.type, maxStaleness, context.getMetricGroup(), calls);
  }

  @Override
  public CompletableFuture<Collection<RowData>> asyncLookup(RowData key) {
    return withBothZeros((GenericRowData) key, 0);
  }

  /** An index tells 0.0 from -0.0, and Flink makes a key of a filter such as {@code x = 0}. */
  private CompletableFuture<Collection<RowData>> withBothZeros(GenericRowData key, int from) {
    for (int i = from; i < key.getArity(); i++) {
      Object value = key.getField(i);
      if ((value instanceof Float || value instanceof Double)
          && ((Number) value).doubleValue() == 0) {
        Object[] other = IntStream.range(0, key.getArity()).mapToObj(key::getField).toArray();
        other[i] = value instanceof Float ? (Object) (-(Float) value) : (Object) (-(Double) value);
        return withBothZeros(key, i + 1)
            .thenCombine(
                withBothZeros(GenericRowData.of(other), i + 1),
                (some, more) -> Stream.concat(some.stream(), more.stream()).collect(toList()));
      }
    }
    return join.ask(key);
  }

  @Override
  public void close() {
    if (join != null) {
      join.close();
    }
  }
}
