package io.lanceindexer.spark.internal.read;

import io.lanceindexer.internal.query.Queries;
import io.lanceindexer.internal.query.ReadPlan;
import io.lanceindexer.spark.internal.arrow.SparkSchemas;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import java.util.Arrays;
import java.util.List;
import java.util.OptionalLong;
import java.util.function.Function;
import java.util.function.Supplier;
import org.apache.spark.sql.types.StructType;
import org.jspecify.annotations.Nullable;

/** The version of a table that was the latest when Spark looked it up, on the driver. */
public final class PinnedTable {
  private final Supplier<TableAccess> access;
  private final byte[] version;
  private final StructType schema;

  public PinnedTable(Supplier<TableAccess> access) {
    this.access = access;
    version = ask(access, Queries::pin);
    schema = SparkSchemas.of(ask(access, table -> table.readSchema(version, null)));
  }

  private static <T> T ask(Supplier<TableAccess> access, Function<Queries, T> question) {
    try (OpenTable table = OpenTable.forQuery(access.get())) {
      return table.call(builder -> question.apply(Queries.of(builder)));
    }
  }

  TableAccess access() {
    return access.get();
  }

  public StructType schema() {
    return schema;
  }

  List<Boolean> canPush(List<String> filters) {
    return ask(access, table -> table.canPush(version, filters));
  }

  ReadPlan plan(List<String> columns, Filters filters, OptionalLong limit) {
    return ask(
        access, table -> table.planRead(version, columns, filters.exact(), filters.hints(), limit));
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof PinnedTable && Arrays.equals(version, ((PinnedTable) other).version);
  }

  @Override
  public int hashCode() {
    return Arrays.hashCode(version);
  }
}
