package io.lanceindexer.spark.internal.search;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Search;
import io.lanceindexer.internal.jni.JoinQueries;
import io.lanceindexer.internal.query.Queries;
import io.lanceindexer.spark.internal.arrow.BorrowedBatch;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import io.lanceindexer.spark.internal.task.Jobs;
import java.io.IOException;
import java.io.Serializable;
import java.util.Collections;
import java.util.List;
import java.util.NoSuchElementException;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeProjection;
import org.apache.spark.sql.types.StructType;
import org.jspecify.annotations.Nullable;
import scala.collection.AbstractIterator;
import scala.collection.Iterator;
import scala.runtime.AbstractFunction1;

/**
 * Pairs each row of a partition with its neighbours. A task searches every segment for its own
 * rows, a batch at a time, so nothing is shuffled.
 */
final class NeighbourTask extends AbstractFunction1<Iterator<Object>, Iterator<Object>>
    implements Serializable {
  private static final long serialVersionUID = 1L;
  private static final int MAX_BATCH_QUERIES = 1024;
  private static final int MAX_BATCH_NEIGHBOURS = 1 << 14;

  /** After all rows of a batch. */
  private static final int NO_PLACE = Integer.MAX_VALUE;

  private final TableAccess access;
  private final String index;
  private final int batchQueries;
  private final byte[] plan;
  private final StructType asked;
  private final boolean hasOwnRow;
  private final StructType neighbour;

  NeighbourTask(
      TableAccess access,
      Search search,
      byte[] plan,
      StructType asked,
      boolean hasOwnRow,
      StructType neighbour) {
    this.access = access;
    this.index = search.index();
    this.batchQueries =
        Math.max(1, Math.min(MAX_BATCH_NEIGHBOURS / search.limit(), MAX_BATCH_QUERIES));
    this.plan = plan;
    this.asked = asked;
    this.hasOwnRow = hasOwnRow;
    this.neighbour = neighbour;
  }

  @Override
  public Iterator<Object> apply(Iterator<Object> rows) {
    OpenTable table = OpenTable.forQuery(access);
    BufferAllocator allocator = table.newAllocator();
    return table.own(builder -> new Pairs(table, allocator, rows));
  }

  /** Whether a member of the asking rows is only passed on. */
  boolean carries(int member) {
    return new QueryRows(asked, hasOwnRow).isCarried(member);
  }

  /** Spark shows this in plans. */
  @Override
  public String toString() {
    return Jobs.name(index, "join neighbours");
  }

  /** Merges a batch of rows with its result, whose first column is the query and ascends. */
  private final class Pairs extends AbstractIterator<Object> implements AutoCloseable {
    private final OpenTable table;
    private final BufferAllocator allocator;
    private final Iterator<Object> rows;
    private final QueryRows batch = new QueryRows(asked, hasOwnRow);
    private final UnsafeProjection copy = UnsafeProjection.create(neighbour);
    private @Nullable ArrowReader found;
    private java.util.Iterator<InternalRow> queries = Collections.emptyIterator();
    private java.util.Iterator<InternalRow> neighbours = queries;

    /** The first row that has not come yet. */
    private int unseen;

    /** The row whose neighbour is the next. */
    private int upcoming = NO_PLACE;

    Pairs(OpenTable table, BufferAllocator allocator, Iterator<Object> rows) {
      this.table = table;
      this.allocator = allocator;
      this.rows = rows;
    }

    @Override
    public boolean hasNext() {
      return isInBatch() || rows.hasNext();
    }

    private boolean isInBatch() {
      return upcoming != NO_PLACE || unseen < batch.size();
    }

    @Override
    public Object next() {
      if (!hasNext()) {
        throw new NoSuchElementException();
      }
      if (!isInBatch()) {
        searchNextBatch();
      }
      Object[] pair = new Object[2];
      if (unseen < Math.min(upcoming, batch.size())) {
        pair[0] = batch.row(unseen++);
      } else {
        pair[0] = batch.row(upcoming);
        pair[1] = copy.apply(neighbours.next());
        unseen = upcoming + 1;
        advance();
      }
      return new GenericInternalRow(pair);
    }

    private void searchNextBatch() {
      batch.take(rows, batchQueries);
      unseen = 0;
      JoinQueries asking = batch.queries();
      try {
        found = table.call(builder -> Queries.of(builder).joinNeighbours(plan, asking, allocator));
      } catch (InvalidInputException e) {
        throw batch.named(e);
      }
      advance();
    }

    private void advance() {
      while (!queries.hasNext()) {
        if (!table.call(builder -> load())) {
          upcoming = NO_PLACE;
          return;
        }
      }
      upcoming = batch.placeOf(queries.next().getInt(0));
    }

    private boolean load() throws IOException {
      if (found == null || !found.loadNextBatch()) {
        close();
        return false;
      }
      VectorSchemaRoot result = found.getVectorSchemaRoot();
      List<FieldVector> columns = result.getFieldVectors();
      int count = result.getRowCount();
      queries = new BorrowedBatch(columns.subList(0, 1), count).rowIterator();
      neighbours = new BorrowedBatch(columns.subList(1, columns.size()), count).rowIterator();
      return true;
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
