package io.lanceindexer.flink.internal.catalog;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.NotFoundException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.internal.rows.ArrowSchemas;
import io.lanceindexer.flink.internal.rows.FlinkTypes;
import io.lanceindexer.flink.internal.sink.PrimaryKey;
import io.lanceindexer.flink.internal.sql.SinkOptions;
import io.lanceindexer.flink.internal.storage.FileSystemSettings;
import io.lanceindexer.internal.append.AppendTable;
import io.lanceindexer.internal.append.Summary;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.catalog.CatalogBaseTable;
import org.apache.flink.table.catalog.CatalogTable;
import org.apache.flink.table.catalog.Column;
import org.apache.flink.table.catalog.ResolvedCatalogTable;
import org.apache.flink.table.catalog.ResolvedSchema;
import org.apache.flink.table.catalog.UniqueConstraint;
import org.apache.flink.table.types.logical.RowType;
import org.jspecify.annotations.Nullable;

/**
 * A table of the catalog. Its key and vectors are in its schema, and its options in its metadata.
 */
final class StoredTable {
  private static final String OPTION = "lance_indexer.flink.";

  private final TableSettings given;
  private final TableSettings settings;

  StoredTable(TableSettings table, ReadableConfig flink) {
    given = table;
    settings = FileSystemSettings.apply(table, flink);
  }

  /** A name that is declared and has no version yet is no table. */
  boolean exists() {
    try (AppendTable table = new AppendTable(settings)) {
      table.summary();
      return true;
    } catch (NotFoundException e) {
      return false;
    }
  }

  CatalogTable describe() {
    try (DistributedIndexBuilder table = settings.open()) {
      FlinkTypes types = new FlinkTypes(table.schema());
      Map<String, String> options = new TreeMap<>();
      Summary latest = AppendTable.summaryOf(table);
      latest.metadata.forEach(
          (key, value) -> {
            if (key.startsWith(OPTION)) {
              options.put(key.substring(OPTION.length()), value);
            }
          });
      types.dimensions.forEach(
          (column, size) -> options.put(SinkOptions.dimensionOf(column), size.toString()));
      Schema.Builder schema = Schema.newBuilder();
      types.columns.forEach(column -> schema.column(column.getName(), column.getDataType()));
      List<String> key = shownKey(latest, types.rowType());
      if (!key.isEmpty()) {
        schema.primaryKey(key);
      }
      return CatalogTable.newBuilder().schema(schema.build()).options(options).build();
    }
  }

  /** Another tool may have recorded a key with a column that is nested, or that Flink lacks. */
  private static List<String> shownKey(Summary latest, RowType shown) {
    return shown.getFieldNames().containsAll(latest.key) ? latest.key : List.of();
  }

  void create(CatalogBaseTable declared) {
    store(rowTypeOf(declared), keyOf(declared), declared.getOptions());
  }

  void alter(CatalogBaseTable changed) {
    RowType rowType = rowTypeOf(changed);
    try (DistributedIndexBuilder table = settings.open()) {
      RowType present = new FlinkTypes(table.schema()).rowType();
      if (Collections.indexOfSubList(rowType.getFields(), present.getFields()) != 0
          || !keyOf(changed).equals(shownKey(AppendTable.summaryOf(table), present))) {
        throw new InvalidInputException(
            "only the options of table " + given + " can be altered, or columns added at its end");
      }
    }
    store(rowType, keyOf(changed), changed.getOptions());
  }

  /** Refuses what a sink would refuse, before it changes anything. */
  private void store(RowType rowType, List<String> key, Map<String, String> declared) {
    SinkOptions options = SinkOptions.ofCatalogTable(given, declared, rowType);
    byte[] schema =
        ArrowSchemas.toBytes(
            new PrimaryKey(rowType, key).recordIn(ArrowSchemas.of(rowType, options.dimensions())));
    Map<String, String> lasting = options.lasting();
    try (AppendTable table = new AppendTable(settings)) {
      table.check(schema, options.indexes(), options.setup());
      table.prepare(schema, options.setup());
      Map<String, @Nullable String> updates = new HashMap<>();
      table.summary().metadata.keySet().stream()
          .filter(name -> name.startsWith(OPTION))
          .forEach(name -> updates.put(name, null));
      lasting.forEach((name, value) -> updates.put(OPTION + name, value));
      table.updateMetadata(updates);
    }
  }

  private RowType rowTypeOf(CatalogBaseTable declared) {
    if (!(declared instanceof ResolvedCatalogTable)) {
      throw new InvalidInputException("a Lance namespace holds only tables, so not " + given);
    }
    ResolvedCatalogTable table = (ResolvedCatalogTable) declared;
    ResolvedSchema schema = table.getResolvedSchema();
    refuseIf(table.isPartitioned(), "PARTITIONED BY");
    refuseIf(table.getDistribution().isPresent(), "DISTRIBUTED BY");
    refuseIf(!schema.getWatermarkSpecs().isEmpty(), "WATERMARK");
    refuseIf(
        !schema.getColumns().stream().allMatch(Column::isPhysical), "computed or metadata column");
    return (RowType) schema.toPhysicalRowDataType().getLogicalType();
  }

  private static List<String> keyOf(CatalogBaseTable declared) {
    ResolvedSchema schema = ((ResolvedCatalogTable) declared).getResolvedSchema();
    return schema.getPrimaryKey().map(UniqueConstraint::getColumns).orElse(List.of());
  }

  private void refuseIf(boolean declared, String clause) {
    if (declared) {
      throw new InvalidInputException("table " + given + " can have no " + clause);
    }
  }
}
