package io.lanceindexer.spark;

import static io.lanceindexer.spark.internal.search.NeighbourJoin.NEIGHBOUR;
import static io.lanceindexer.spark.internal.task.ScalaCollections.list;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Search;
import io.lanceindexer.internal.query.Queries;
import io.lanceindexer.internal.query.ReadPlan;
import io.lanceindexer.spark.internal.read.RowId;
import io.lanceindexer.spark.internal.search.NeighbourJoin;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.SessionTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Stream;
import org.apache.spark.sql.Column;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.NumericType;
import org.apache.spark.sql.types.StringType;

/** The join of a DataFrame with its neighbours, for the action and for the table function. */
final class NeighbourFrames {
  private NeighbourFrames() {}

  static LogicalPlan join(
      SessionTable table, Dataset<?> queries, String column, Search search, boolean excludeSelf) {
    if (Arrays.stream(queries.columns()).anyMatch(NEIGHBOUR::equalsIgnoreCase)) {
      throw new InvalidInputException(
          "the join adds the column " + NEIGHBOUR + ", so rename the one that the queries have");
    }
    List<Column> wanted = new ArrayList<>(List.of(functions.col("*"), queries.col(column)));
    if (excludeSelf) {
      wanted.add(rowIds(queries));
    }
    LogicalPlan rows = queries.select(wanted.toArray(Column[]::new)).queryExecution().analyzed();
    List<Attribute> output = list(rows.output());
    List<Attribute> kept = output.subList(0, queries.columns().length);
    Attribute query = output.get(kept.size());
    Attribute ownRow = excludeSelf ? output.get(kept.size() + 1) : null;
    requireQueries(column, query.dataType());

    TableAccess access = table.locate().get();
    ReadPlan among =
        ownRow == null ? null : readOf(new ColumnSource(ownRow, rows, rows), table, access);
    NeighbourJoin join = new NeighbourJoin(access, search, among, query);
    if (query.dataType() instanceof ArrayType) {
      new ColumnSource(query, rows, rows)
          .dimension()
          .ifPresent(length -> NeighbourJoin.checkDimension(access, search.index(), length));
    }
    return join.over(rows, kept, ownRow);
  }

  private static void requireQueries(String column, DataType type) {
    boolean isVector =
        type instanceof ArrayType && ((ArrayType) type).elementType() instanceof NumericType;
    if (!isVector && !(type instanceof StringType)) {
      throw new InvalidInputException(
          String.format(
              "the query column %s must be an array of numbers or a string, not %s",
              column, type.sql()));
    }
  }

  private static Column rowIds(Dataset<?> queries) {
    LogicalPlan plan = queries.queryExecution().analyzed();
    if (Stream.concat(list(plan.output()).stream(), list(plan.metadataOutput()).stream())
        .noneMatch(column -> column.name().equalsIgnoreCase(RowId.NAME))) {
      throw notOwnRows();
    }
    return functions.col(RowId.NAME);
  }

  /** Row ids hold for one version, so the join searches the one that the queries are read from. */
  private static ReadPlan readOf(ColumnSource rowIds, SessionTable table, TableAccess access) {
    ReadPlan read =
        rowIds
            .read()
            .filter(any -> rowIds.names().equals(List.of(RowId.NAME)))
            .orElseThrow(NeighbourFrames::notOwnRows)
            .plan();
    if (table.settings().at().isPresent()) {
      try (OpenTable chosen = OpenTable.forQuery(access)) {
        if (!Arrays.equals(read.version(), chosen.call(builder -> Queries.of(builder).pin()))) {
          throw new InvalidInputException(
              "to leave out each row itself, the join must search the version that its queries are"
                  + " read from");
        }
      }
    }
    return read;
  }

  private static InvalidInputException notOwnRows() {
    return new InvalidInputException(
        "to leave out each row itself, the queries must be read from the table, and have its "
            + RowId.NAME
            + "; in a view, select that too");
  }
}
