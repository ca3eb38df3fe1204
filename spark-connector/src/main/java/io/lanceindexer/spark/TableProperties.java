package io.lanceindexer.spark;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexInfo;
import io.lanceindexer.TableVersion;
import io.lanceindexer.spark.internal.table.SessionTable;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.spark.sql.connector.catalog.TableCatalog;

/** Describes one version of a table: where it is, its indexes and the dimensions of its vectors. */
final class TableProperties {
  private TableProperties() {}

  static Map<String, String> of(SessionTable table) {
    IndexActions actions = new IndexActions(table);
    long version = actions.onDriver(DistributedIndexBuilder::version);
    Map<String, String> properties =
        actions.at(TableVersion.number(version)).onDriver(TableProperties::of);
    properties.put("version", Long.toString(version));
    table.settings().branch().ifPresent(branch -> properties.put("branch", branch));
    return properties;
  }

  private static Map<String, String> of(DistributedIndexBuilder table) {
    Map<String, String> properties = new TreeMap<>();
    properties.put(TableCatalog.PROP_PROVIDER, "lance");
    properties.put(TableCatalog.PROP_LOCATION, table.location().uri());
    for (IndexInfo index : table.list()) {
      String state = index.state().name().toLowerCase(Locale.ROOT);
      properties.put(
          "index." + index.name(),
          index.indexType() + " on " + index.column() + " (" + state + ")");
    }
    addDimensions(properties, "dimension", table.schema().getFields());
    return properties;
  }

  /** Spark's type for a vector does not tell it from a list of any length. */
  private static void addDimensions(Map<String, String> to, String parent, List<Field> fields) {
    for (Field field : fields) {
      String path = parent + "." + field.getName();
      if (field.getType() instanceof ArrowType.FixedSizeList) {
        to.put(path, Integer.toString(((ArrowType.FixedSizeList) field.getType()).getListSize()));
      } else {
        addDimensions(to, path, field.getChildren());
      }
    }
  }
}
