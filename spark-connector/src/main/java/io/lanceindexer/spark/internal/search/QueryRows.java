package io.lanceindexer.spark.internal.search;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.internal.jni.JoinQueries;
import java.util.ArrayList;
import java.util.List;
import java.util.OptionalInt;
import java.util.StringJoiner;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.spark.TaskContext;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.NumericType;
import org.apache.spark.sql.types.StringType;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import scala.collection.Iterator;

/** One batch of the rows of a join. A row ends with its query, and then perhaps its own row id. */
final class QueryRows {
  private static final long MAX_BYTES = 32 << 20;
  private static final int SHOWN_COLUMNS = 5;
  private static final int SHOWN_CHARACTERS = 40;

  /** Stands for a null, and is the id of no row. */
  private static final long NO_ROW = -1;

  private final StructType type;
  private final boolean hasOwnRow;
  private final int queryColumn;
  private final List<UnsafeRow> rows = new ArrayList<>();

  /** The places in {@code rows} of those whose query is not null. */
  private final List<Integer> asking = new ArrayList<>();

  private long earlierRows;

  QueryRows(StructType type, boolean hasOwnRow) {
    this.type = type;
    this.hasOwnRow = hasOwnRow;
    this.queryColumn = type.size() - (hasOwnRow ? 2 : 1);
  }

  /** Replaces the batch by the next. */
  void take(Iterator<Object> source, int most) {
    earlierRows += rows.size();
    rows.clear();
    asking.clear();
    long bytes = 0;
    while (rows.size() < most && bytes < MAX_BYTES && source.hasNext()) {
      UnsafeRow row = ((UnsafeRow) source.next()).copy();
      if (!row.isNullAt(queryColumn)) {
        asking.add(rows.size());
      }
      rows.add(row);
      bytes += row.getSizeInBytes();
    }
  }

  int size() {
    return rows.size();
  }

  UnsafeRow row(int place) {
    return rows.get(place);
  }

  /** The place of the row that asked one of {@link #queries}. */
  int placeOf(int query) {
    return asking.get(query);
  }

  JoinQueries queries() {
    JoinQueries queries =
        type.apply(queryColumn).dataType() instanceof ArrayType
            ? JoinQueries.ofVectors(asking.stream().map(this::vector).toArray(double[][]::new))
            : JoinQueries.ofTexts(asking.stream().map(this::text).collect(Collectors.toList()));
    return hasOwnRow ? queries.excluding(asking.stream().mapToLong(this::own).toArray()) : queries;
  }

  /** An error about one of {@link #queries} names its row instead. */
  InvalidInputException named(InvalidInputException error) {
    OptionalInt query = JoinQueries.placeIn(error);
    return query.isEmpty()
        ? error
        : new InvalidInputException(JoinQueries.renamed(error, name(placeOf(query.getAsInt()))));
  }

  private String text(int place) {
    return row(place).getUTF8String(queryColumn).toString();
  }

  private long own(int place) {
    return row(place).isNullAt(queryColumn + 1) ? NO_ROW : row(place).getLong(queryColumn + 1);
  }

  private double[] vector(int place) {
    DataType element = ((ArrayType) type.apply(queryColumn).dataType()).elementType();
    ArrayData values = row(place).getArray(queryColumn);
    double[] vector = new double[values.numElements()];
    for (int at = 0; at < vector.length; at++) {
      if (values.isNullAt(at)) {
        throw new InvalidInputException(name(place) + ": a query vector holds a null");
      }
      Object value = values.get(at, element);
      vector[at] =
          value instanceof Decimal ? ((Decimal) value).toDouble() : ((Number) value).doubleValue();
    }
    return vector;
  }

  /** The places of the first numbers and texts, among which a row's key is likely to be. */
  private List<Integer> namingColumns() {
    return IntStream.range(0, queryColumn)
        .filter(
            at ->
                type.apply(at).dataType() instanceof NumericType
                    || type.apply(at).dataType() instanceof StringType)
        .limit(SHOWN_COLUMNS)
        .boxed()
        .collect(Collectors.toList());
  }

  /** Whether the join only passes a column on. */
  boolean isCarried(int column) {
    return column < queryColumn && !namingColumns().contains(column);
  }

  private String name(int place) {
    StringJoiner shown = new StringJoiner(", ", " (", ")").setEmptyValue("");
    for (int at : namingColumns()) {
      StructField column = type.apply(at);
      String value = String.valueOf(row(place).get(at, column.dataType()));
      int end = Math.min(value.length(), SHOWN_CHARACTERS);
      shown.add(column.name() + "=" + value.substring(0, end));
    }
    return "row "
        + (earlierRows + place)
        + " of the queries' partition "
        + TaskContext.getPartitionId()
        + shown;
  }
}
