package io.lanceindexer.spark.internal.arrow;

import java.util.List;
import org.apache.arrow.vector.types.FloatingPointPrecision;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.DecimalType;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;

/**
 * Describes Arrow's fields to Spark, which resolves the column of {@code CREATE INDEX} by them.
 *
 * <p>Spark's own conversion throws on a type that Spark lacks, which would put the whole table out
 * of reach. Here such a field is binary. The rows that are read have no such type.
 */
public final class SparkSchemas {
  private SparkSchemas() {}

  public static StructType of(Schema schema) {
    return struct(schema.getFields());
  }

  private static StructType struct(List<Field> fields) {
    return DataTypes.createStructType(
        fields.stream()
            .map(f -> DataTypes.createStructField(f.getName(), typeOf(f), f.isNullable()))
            .toArray(StructField[]::new));
  }

  private static DataType typeOf(Field field) {
    ArrowType type = field.getType();
    switch (type.getTypeID()) {
      case Struct:
        return struct(field.getChildren());
      case List:
      case LargeList:
      case FixedSizeList:
        return DataTypes.createArrayType(typeOf(field.getChildren().get(0)));
      case Map:
        List<Field> entry = field.getChildren().get(0).getChildren();
        return DataTypes.createMapType(typeOf(entry.get(0)), typeOf(entry.get(1)));
      case Bool:
        return DataTypes.BooleanType;
      case Int:
        return integer((ArrowType.Int) type);
      case FloatingPoint:
        return ((ArrowType.FloatingPoint) type).getPrecision() == FloatingPointPrecision.DOUBLE
            ? DataTypes.DoubleType
            : DataTypes.FloatType;
      case Decimal:
        return decimal((ArrowType.Decimal) type);
      case Utf8:
      case LargeUtf8:
        return DataTypes.StringType;
      case Date:
        return DataTypes.DateType;
      case Timestamp:
        return ((ArrowType.Timestamp) type).getTimezone() == null
            ? DataTypes.TimestampNTZType
            : DataTypes.TimestampType;
      case Duration:
        return DataTypes.createDayTimeIntervalType();
      case Null:
        return DataTypes.NullType;
      default:
        return DataTypes.BinaryType;
    }
  }

  private static DataType integer(ArrowType.Int type) {
    switch (type.getIsSigned() ? type.getBitWidth() : 2 * type.getBitWidth()) {
      case Byte.SIZE:
        return DataTypes.ByteType;
      case Short.SIZE:
        return DataTypes.ShortType;
      case Integer.SIZE:
        return DataTypes.IntegerType;
      case Long.SIZE:
        return DataTypes.LongType;
      default:
        return DataTypes.createDecimalType(20, 0);
    }
  }

  private static DataType decimal(ArrowType.Decimal type) {
    return type.getPrecision() <= DecimalType.MAX_PRECISION() && type.getScale() >= 0
        ? DataTypes.createDecimalType(type.getPrecision(), type.getScale())
        : DataTypes.BinaryType;
  }
}
