package io.lanceindexer.flink.internal.rows;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import org.apache.arrow.vector.types.DateUnit;
import org.apache.arrow.vector.types.FloatingPointPrecision;
import org.apache.arrow.vector.types.TimeUnit;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.types.DataType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.utils.TypeConversions;
import org.jspecify.annotations.Nullable;

/** The columns of a table that Flink can write, in types that {@link ArrowSchemas} maps back. */
public final class FlinkTypes {
  private static final Set<String> JSON = Set.of("lance.json", "arrow.json");
  private static final Map<Integer, DataType> INTEGERS =
      Map.of(
          8, DataTypes.TINYINT(),
          16, DataTypes.SMALLINT(),
          32, DataTypes.INT(),
          64, DataTypes.BIGINT());
  private static final Map<TimeUnit, Integer> DIGITS =
      Map.of(
          TimeUnit.SECOND, 0,
          TimeUnit.MILLISECOND, 3,
          TimeUnit.MICROSECOND, 6,
          TimeUnit.NANOSECOND, 9);

  /** The columns, without those of a type that Flink lacks. */
  public final List<DataTypes.Field> columns = new ArrayList<>();

  /** The vectors among them, by dotted path. */
  public final Map<String, Integer> dimensions = new TreeMap<>();

  /** Maps the columns of {@code schema}. */
  public FlinkTypes(Schema schema) {
    for (Field field : schema.getFields()) {
      Optional<DataType> type =
          isJson(field) ? Optional.of(withNulls(DataTypes.STRING(), field)) : typeOf(field);
      if (type.isPresent()) {
        columns.add(DataTypes.FIELD(field.getName(), type.get()));
        noteVectors(field, field.getName());
      }
    }
  }

  /** The type of rows with all the {@link #columns}. */
  public RowType rowType() {
    LogicalType row = TypeConversions.fromDataToLogicalType(DataTypes.ROW(columns));
    return (RowType) row;
  }

  private void noteVectors(Field field, String path) {
    if (field.getType() instanceof ArrowType.Struct) {
      field.getChildren().forEach(member -> noteVectors(member, path + "." + member.getName()));
    } else if (field.getType() instanceof ArrowType.FixedSizeList) {
      LogicalType element = typeOf(field.getChildren().get(0)).orElseThrow().getLogicalType();
      if (ArrowSchemas.VECTOR_ELEMENTS.contains(element.getTypeRoot())) {
        dimensions.put(path, ((ArrowType.FixedSizeList) field.getType()).getListSize());
      }
    }
  }

  private static boolean isJson(Field field) {
    return JSON.contains(field.getMetadata().getOrDefault("ARROW:extension:name", ""));
  }

  private static DataType withNulls(DataType type, Field field) {
    return field.isNullable() ? type.nullable() : type.notNull();
  }

  private static Optional<DataType> typeOf(Field field) {
    if (isJson(field) || field.getDictionary() != null) {
      return Optional.empty();
    }
    List<DataTypes.Field> children = new ArrayList<>();
    for (Field child : field.getChildren()) {
      Optional<DataType> type = typeOf(child);
      if (type.isEmpty()) {
        return type;
      }
      children.add(DataTypes.FIELD(child.getName(), type.get()));
    }
    DataType type =
        field.getType().isComplex() ? nested(field.getType(), children) : plain(field.getType());
    return Optional.ofNullable(type).map(found -> withNulls(found, field));
  }

  private static @Nullable DataType nested(ArrowType type, List<DataTypes.Field> children) {
    switch (type.getTypeID()) {
      case Struct:
        return DataTypes.ROW(children);
      case List:
      case LargeList:
      case FixedSizeList:
        return DataTypes.ARRAY(children.get(0).getDataType());
      case Map:
        List<DataType> entry = children.get(0).getDataType().getChildren();
        return DataTypes.MAP(entry.get(0).nullable(), entry.get(1));
      default:
        return null;
    }
  }

  private static @Nullable DataType plain(ArrowType type) {
    switch (type.getTypeID()) {
      case Bool:
        return DataTypes.BOOLEAN();
      case Int:
        ArrowType.Int integer = (ArrowType.Int) type;
        return integer.getIsSigned() ? INTEGERS.get(integer.getBitWidth()) : null;
      case FloatingPoint:
        FloatingPointPrecision width = ((ArrowType.FloatingPoint) type).getPrecision();
        if (width == FloatingPointPrecision.HALF) {
          return null;
        }
        return width == FloatingPointPrecision.SINGLE ? DataTypes.FLOAT() : DataTypes.DOUBLE();
      case Decimal:
        ArrowType.Decimal decimal = (ArrowType.Decimal) type;
        return decimal.getBitWidth() == 128 && decimal.getScale() >= 0
            ? DataTypes.DECIMAL(decimal.getPrecision(), decimal.getScale())
            : null;
      case Utf8:
      case LargeUtf8:
        return DataTypes.STRING();
      case Binary:
      case LargeBinary:
      case FixedSizeBinary:
        return DataTypes.BYTES();
      case Date:
        return ((ArrowType.Date) type).getUnit() == DateUnit.DAY ? DataTypes.DATE() : null;
      case Time:
        return ((ArrowType.Time) type).getUnit() == TimeUnit.SECOND ? null : DataTypes.TIME(3);
      case Timestamp:
        ArrowType.Timestamp timestamp = (ArrowType.Timestamp) type;
        int digits = DIGITS.getOrDefault(timestamp.getUnit(), 0);
        return timestamp.getTimezone() == null
            ? DataTypes.TIMESTAMP(digits)
            : DataTypes.TIMESTAMP_LTZ(digits);
      case Duration:
        return ((ArrowType.Duration) type).getUnit() == TimeUnit.SECOND
            ? null
            : DataTypes.INTERVAL(DataTypes.SECOND(3));
      default:
        return null;
    }
  }
}
