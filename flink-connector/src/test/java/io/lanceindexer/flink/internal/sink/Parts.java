package io.lanceindexer.flink.internal.sink;

import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.Events;
import io.lanceindexer.flink.internal.rows.ArrowSchemas;
import io.lanceindexer.internal.append.AppendTable;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.metrics.groups.UnregisteredMetricsGroup;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;

/** Writes and commits as a job would, without one. */
final class Parts {
  private Parts() {}

  static RowWriter writer(Path table, RowType type, Map<String, Integer> vectors) {
    TableSettings settings = TableSettings.of(table.toString());
    Schema schema = ArrowSchemas.of(type, vectors);
    try (AppendTable target = new AppendTable(settings)) {
      target.createIfMissing(ArrowSchemas.toBytes(schema));
    }
    return new RowWriter(
        settings,
        type,
        schema,
        new PrimaryKey(type, List.of()),
        UnregisteredMetricsGroup.createSinkWriterMetricGroup());
  }

  static List<byte[]> write(
      Path table, RowType type, Map<String, Integer> vectors, List<? extends RowData> rows)
      throws Exception {
    try (RowWriter writer = writer(table, type, vectors)) {
      for (RowData row : rows) {
        writer.write(row, null);
      }
      writer.flush(false);
      return List.copyOf(writer.prepareCommit());
    }
  }

  static List<byte[]> events(Path table, long first, long end) throws Exception {
    List<RowData> rows =
        LongStream.range(first, end).mapToObj(Events::row).collect(Collectors.toList());
    return write(table, Events.TYPE, Map.of("vector", Events.DIMENSION), rows);
  }

  static boolean commit(Path table, UUID series, long number, List<byte[]> parts) {
    try (AppendTable target = new AppendTable(TableSettings.of(table.toString()))) {
      return target.commit(series, number, parts);
    }
  }

  static boolean commit(Path table, List<byte[]> parts) {
    return commit(table, UUID.randomUUID(), 1, parts);
  }
}
