package io.lanceindexer.flink.internal.rows;

import io.lanceindexer.InvalidInputException;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.channels.Channels;
import java.util.ArrayList;
import java.util.EnumSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import org.apache.arrow.vector.complex.MapVector;
import org.apache.arrow.vector.ipc.WriteChannel;
import org.apache.arrow.vector.ipc.message.MessageSerializer;
import org.apache.arrow.vector.types.DateUnit;
import org.apache.arrow.vector.types.FloatingPointPrecision;
import org.apache.arrow.vector.types.TimeUnit;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.FieldType;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.table.types.logical.DistinctType;
import org.apache.flink.table.types.logical.IntType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.LogicalTypeRoot;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.utils.LogicalTypeChecks;

/** Maps Flink's types to the Arrow types that Lance stores. */
public final class ArrowSchemas {
  static final Set<LogicalTypeRoot> VECTOR_ELEMENTS =
      EnumSet.of(LogicalTypeRoot.FLOAT, LogicalTypeRoot.DOUBLE, LogicalTypeRoot.TINYINT);

  /** The declared vectors that no column has matched yet. */
  private final Map<String, Integer> dimensions;

  private ArrowSchemas(Map<String, Integer> dimensions) {
    this.dimensions = new TreeMap<>(dimensions);
  }

  /** The schema of {@code rows}. {@code dimensions} makes vectors of arrays, by dotted path. */
  public static Schema of(RowType rows, Map<String, Integer> dimensions) {
    if (rows.getFieldCount() == 0) {
      throw new InvalidInputException("the rows have no columns");
    }
    ArrowSchemas mapping = new ArrowSchemas(dimensions);
    Schema schema = new Schema(mapping.members(rows, ""));
    if (!mapping.dimensions.isEmpty()) {
      throw new InvalidInputException(
          "a vector is declared for "
              + String.join(", ", mapping.dimensions.keySet())
              + ", but the rows have no ARRAY column of that name");
    }
    return schema;
  }

  /** A schema as an Arrow IPC message. */
  public static byte[] toBytes(Schema schema) {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try {
      MessageSerializer.serialize(new WriteChannel(Channels.newChannel(bytes)), schema);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return bytes.toByteArray();
  }

  /** The type in which Flink holds the values of {@code type}. */
  static LogicalType stored(LogicalType type) {
    return type instanceof DistinctType
        ? stored(((DistinctType) type).getSourceType().copy(type.isNullable()))
        : type;
  }

  /** The values of a map, or the counts of a multiset. */
  static LogicalType valuesOf(LogicalType map) {
    return map.is(LogicalTypeRoot.MULTISET) ? new IntType(false) : map.getChildren().get(1);
  }

  private List<Field> members(LogicalType row, String prefix) {
    List<String> names = LogicalTypeChecks.getFieldNames(row);
    List<LogicalType> types = LogicalTypeChecks.getFieldTypes(row);
    List<Field> fields = new ArrayList<>();
    for (int i = 0; i < names.size(); i++) {
      fields.add(field(names.get(i), types.get(i), prefix + names.get(i)));
    }
    return fields;
  }

  private Field field(String name, LogicalType declared, String path) {
    LogicalType type = stored(declared);
    switch (type.getTypeRoot()) {
      case ROW:
      case STRUCTURED_TYPE:
        return field(name, type.isNullable(), new ArrowType.Struct(), members(type, path + "."));
      case ARRAY:
        return array(name, type, path);
      case MAP:
      case MULTISET:
        // Arrow has no null keys, and Flink cannot declare a key NOT NULL in every statement.
        Field key = field(MapVector.KEY_NAME, type.getChildren().get(0).copy(false), path + ".key");
        Field value = field(MapVector.VALUE_NAME, valuesOf(type), path + ".value");
        Field entries = field("entries", false, new ArrowType.Struct(), List.of(key, value));
        return field(name, type.isNullable(), new ArrowType.Map(false), List.of(entries));
      default:
        return field(name, type.isNullable(), primitive(type, path), List.of());
    }
  }

  private static Field field(String name, boolean nullable, ArrowType type, List<Field> children) {
    return new Field(name, new FieldType(nullable, type, null), children);
  }

  private Field array(String name, LogicalType type, String path) {
    LogicalType element = stored(type.getChildren().get(0));
    Integer dimension = dimensions.remove(path);
    if (dimension == null) {
      Field item = field("item", element, path + "[]");
      return field(name, type.isNullable(), new ArrowType.List(), List.of(item));
    }
    if (!VECTOR_ELEMENTS.contains(element.getTypeRoot())) {
      throw new InvalidInputException(
          "vector " + path + " must be an ARRAY of FLOAT, DOUBLE or TINYINT, not " + type);
    }
    // Lance does not record whether a vector's elements may be null.
    Field item = field("item", element.copy(true), path + "[]");
    return field(name, type.isNullable(), new ArrowType.FixedSizeList(dimension), List.of(item));
  }

  private static ArrowType primitive(LogicalType type, String path) {
    switch (type.getTypeRoot()) {
      case NULL:
        return new ArrowType.Null();
      case BOOLEAN:
        return new ArrowType.Bool();
      case TINYINT:
        return new ArrowType.Int(8, true);
      case SMALLINT:
        return new ArrowType.Int(16, true);
      case INTEGER:
        return new ArrowType.Int(32, true);
      case BIGINT:
        return new ArrowType.Int(64, true);
      case FLOAT:
        return new ArrowType.FloatingPoint(FloatingPointPrecision.SINGLE);
      case DOUBLE:
        return new ArrowType.FloatingPoint(FloatingPointPrecision.DOUBLE);
      case DECIMAL:
        return new ArrowType.Decimal(
            LogicalTypeChecks.getPrecision(type), LogicalTypeChecks.getScale(type), 128);
      case CHAR:
      case VARCHAR:
        return new ArrowType.Utf8();
      case BINARY:
      case VARBINARY:
        return new ArrowType.Binary();
      case DATE:
        return new ArrowType.Date(DateUnit.DAY);
      case TIME_WITHOUT_TIME_ZONE:
        // Flink holds milliseconds, whatever precision is declared.
        return new ArrowType.Time(TimeUnit.MILLISECOND, 32);
      case TIMESTAMP_WITHOUT_TIME_ZONE:
        return new ArrowType.Timestamp(unit(type), null);
      case TIMESTAMP_WITH_LOCAL_TIME_ZONE:
        return new ArrowType.Timestamp(unit(type), "UTC");
      case INTERVAL_DAY_TIME:
        return new ArrowType.Duration(TimeUnit.MILLISECOND);
      default:
        throw new InvalidInputException(
            "column " + path + " has type " + type.asSummaryString() + ", which Lance cannot hold");
    }
  }

  static TimeUnit unit(LogicalType timestamp) {
    int digits = LogicalTypeChecks.getPrecision(timestamp);
    if (digits == 0) {
      return TimeUnit.SECOND;
    }
    if (digits <= 3) {
      return TimeUnit.MILLISECOND;
    }
    return digits <= 6 ? TimeUnit.MICROSECOND : TimeUnit.NANOSECOND;
  }
}
