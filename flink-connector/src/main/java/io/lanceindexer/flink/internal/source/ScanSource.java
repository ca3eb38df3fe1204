package io.lanceindexer.flink.internal.source;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.flink.internal.rows.MembersReader;
import io.lanceindexer.internal.query.Queries;
import io.lanceindexer.internal.query.ReadPlan;
import java.util.ArrayList;
import java.util.List;
import java.util.OptionalLong;
import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.api.connector.source.Source;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.table.data.RowData;

/** Reads one version of a table. A restored job goes on with the version in its state. */
public final class ScanSource implements Source<RowData, ScanSplit, List<ScanSplit>> {
  private static final long serialVersionUID = 1L;

  private final Selection selection;
  private final String query;
  private final ReadPlan plan;

  /** Pins the table's version, checks the columns, and plans tasks for {@code readers}. */
  public ScanSource(Selection selection, OptionalLong limit, int readers) {
    this.selection = selection;
    List<String> columns = selection.type.getFieldNames();
    Filters filters = selection.filters;
    query = List.of(columns, filters.applied, filters.hints, limit.orElse(-1)).toString();
    try (DistributedIndexBuilder table = selection.table.workers(readers).open()) {
      Queries queries = Queries.inOwnTypes(table);
      byte[] version = queries.pin();
      if (!columns.isEmpty()) {
        MembersReader.check(selection.type, queries.readSchema(version, columns).getFields());
      }
      plan = queries.planRead(version, columns, filters.applied, filters.hints, limit);
    }
  }

  /** What the job's plan calls it. The table's URI is left out, since it may hold a token. */
  public String name(String table) {
    return String.format(
        "Lance(table=[%s], indexes=%s, fragments=[%s of %s])",
        table, plan.indexes(), plan.fragments(), plan.tableFragments());
  }

  @Override
  public Boundedness getBoundedness() {
    return Boundedness.BOUNDED;
  }

  @Override
  public SplitEnumerator<ScanSplit, List<ScanSplit>> createEnumerator(
      SplitEnumeratorContext<ScanSplit> context) {
    List<ScanSplit> splits = new ArrayList<>();
    for (int task = 0; task < plan.taskCount(); task++) {
      splits.add(new ScanSplit(query, plan, task, 0));
    }
    return new ScanEnumerator(context, splits);
  }

  @Override
  public SplitEnumerator<ScanSplit, List<ScanSplit>> restoreEnumerator(
      SplitEnumeratorContext<ScanSplit> context, List<ScanSplit> waiting) {
    return new ScanEnumerator(context, waiting);
  }

  @Override
  public SimpleVersionedSerializer<ScanSplit> getSplitSerializer() {
    return new SplitsSerializer().ofOne();
  }

  @Override
  public SimpleVersionedSerializer<List<ScanSplit>> getEnumeratorCheckpointSerializer() {
    return new SplitsSerializer();
  }

  @Override
  public SourceReader<RowData, ScanSplit> createReader(SourceReaderContext context) {
    return new ScanReader(context, selection, query);
  }
}
