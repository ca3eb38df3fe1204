package io.lanceindexer.spark.internal.search;

import io.lanceindexer.ConflictException;
import io.lanceindexer.Search;
import io.lanceindexer.internal.query.Queries;
import io.lanceindexer.spark.internal.arrow.SparkSchemas;
import io.lanceindexer.spark.internal.read.RowWidths;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.SessionTable;
import io.lanceindexer.spark.internal.task.IteratorReader;
import io.lanceindexer.spark.internal.task.Jobs;
import io.lanceindexer.spark.internal.task.TaskInput;
import java.util.List;
import java.util.OptionalLong;
import java.util.Set;
import java.util.stream.Stream;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.connector.catalog.SupportsRead;
import org.apache.spark.sql.connector.catalog.TableCapability;
import org.apache.spark.sql.connector.read.Batch;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.connector.read.Statistics;
import org.apache.spark.sql.connector.read.SupportsReportStatistics;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;
import org.jspecify.annotations.Nullable;
import scala.Option;

/** A search as a table, which is checked now and runs when a query reads it. */
public final class SearchScan implements SupportsRead {
  private final SessionTable table;
  private final Search search;
  private final StructType schema;

  private SearchScan(SessionTable table, Search search, StructType schema) {
    this.table = table;
    this.search = search;
    this.schema = schema;
  }

  public static LogicalPlan of(SessionTable table, Search search) {
    try (OpenTable open = OpenTable.forQuery(table.locate().get())) {
      StructType schema =
          SparkSchemas.of(open.call(builder -> Queries.of(builder).searchSchema(search)));
      return DataSourceV2Relation.create(
          new SearchScan(table, search, schema), Option.empty(), Option.empty());
    }
  }

  @Override
  public String name() {
    return Jobs.name(search.index(), "search");
  }

  @Override
  @SuppressWarnings("deprecation")
  public StructType schema() {
    return schema;
  }

  @Override
  public Set<TableCapability> capabilities() {
    return Set.of(TableCapability.BATCH_READ);
  }

  @Override
  public ScanBuilder newScanBuilder(CaseInsensitiveStringMap options) {
    return Run::new;
  }

  private static PartitionReaderFactory readers() {
    return task -> new IteratorReader<>(List.of((InternalRow[]) TaskInput.of(task)).iterator());
  }

  /** One query's reading. Its one partition keeps the rows in their order. */
  private final class Run implements SupportsReportStatistics, Statistics, Batch {
    private InternalRow @Nullable [] found;

    @Override
    public StructType readSchema() {
      return schema;
    }

    @Override
    public String description() {
      return name();
    }

    @Override
    public Batch toBatch() {
      return this;
    }

    /** Otherwise Spark would ask for the partitions as it plans, and an EXPLAIN would search. */
    @Override
    public ColumnarSupportMode columnarSupportMode() {
      return ColumnarSupportMode.UNSUPPORTED;
    }

    @Override
    public synchronized InputPartition[] planInputPartitions() {
      if (found == null) {
        Dataset<Row> rows = new SearchRounds(table.spark(), table.locate().get(), search).run();
        if (!rows.schema().equals(schema)) {
          throw new ConflictException(
              "the columns of " + table.settings() + " changed after the search was analysed");
        }
        found = rows.queryExecution().executedPlan().executeCollect();
      }
      return TaskInput.each(Stream.<InternalRow[]>of(found));
    }

    @Override
    public PartitionReaderFactory createReaderFactory() {
      return readers();
    }

    @Override
    public Statistics estimateStatistics() {
      return this;
    }

    @Override
    public OptionalLong numRows() {
      return OptionalLong.of(search.limit());
    }

    @Override
    public OptionalLong sizeInBytes() {
      return OptionalLong.of(search.limit() * RowWidths.of(schema));
    }
  }
}
