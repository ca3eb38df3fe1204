package io.lanceindexer.flink.internal.rows;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.flink.internal.rows.ColumnReader.Getter;
import java.math.BigDecimal;
import java.util.function.IntFunction;
import java.util.function.IntToLongFunction;
import java.util.function.LongFunction;
import org.apache.arrow.memory.ArrowBuf;
import org.apache.arrow.vector.BaseFixedWidthVector;
import org.apache.arrow.vector.BaseIntVector;
import org.apache.arrow.vector.BitVector;
import org.apache.arrow.vector.DateDayVector;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.FixedSizeBinaryVector;
import org.apache.arrow.vector.Float8Vector;
import org.apache.arrow.vector.FloatingPointVector;
import org.apache.arrow.vector.UInt8Vector;
import org.apache.arrow.vector.VariableWidthFieldVector;
import org.apache.arrow.vector.types.TimeUnit;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.types.logical.DecimalType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.LogicalTypeFamily;
import org.apache.flink.table.types.logical.LogicalTypeRoot;
import org.jspecify.annotations.Nullable;

/** Gets Flink's internal values from the vectors that have no children. */
final class PrimitiveGetters {
  private static final long MILLIS_A_SECOND = 1000;
  private static final long NANOS_A_SECOND = 1_000_000_000L;
  private static final long NANOS_A_MILLI = 1_000_000L;

  private PrimitiveGetters() {}

  /** Null if {@code type} cannot hold the vector's values. */
  static @Nullable Getter of(LogicalType type, FieldVector vector, String path) {
    ArrowType own = vector.getField().getType();
    switch (type.getTypeRoot()) {
      case BOOLEAN:
        return vector instanceof BitVector ? i -> ((BitVector) vector).get(i) != 0 : null;
      case TINYINT:
        return integer(vector, Byte.SIZE, value -> (byte) value);
      case SMALLINT:
        return integer(vector, Short.SIZE, value -> (short) value);
      case INTEGER:
        return integer(vector, Integer.SIZE, value -> (int) value);
      case BIGINT:
        return integer(vector, Long.SIZE, value -> value);
      case FLOAT:
        return vector instanceof FloatingPointVector && !(vector instanceof Float8Vector)
            ? i -> (float) ((FloatingPointVector) vector).getValueAsDouble(i)
            : null;
      case DOUBLE:
        return vector instanceof FloatingPointVector
            ? ((FloatingPointVector) vector)::getValueAsDouble
            : null;
      case DECIMAL:
        return decimal((DecimalType) type, vector, path);
      case CHAR:
      case VARCHAR:
        return own instanceof ArrowType.Utf8 || own instanceof ArrowType.LargeUtf8
            ? i -> StringData.fromBytes(((VariableWidthFieldVector) vector).get(i))
            : null;
      case BINARY:
      case VARBINARY:
        if (own instanceof ArrowType.Binary || own instanceof ArrowType.LargeBinary) {
          return ((VariableWidthFieldVector) vector)::get;
        }
        return vector instanceof FixedSizeBinaryVector
            ? ((FixedSizeBinaryVector) vector)::get
            : null;
      case DATE:
        return vector instanceof DateDayVector ? ((DateDayVector) vector)::get : null;
      case TIME_WITHOUT_TIME_ZONE:
        return own instanceof ArrowType.Time ? millis(vector, value -> (int) value) : null;
      case INTERVAL_DAY_TIME:
        return own instanceof ArrowType.Duration ? millis(vector, value -> value) : null;
      case TIMESTAMP_WITHOUT_TIME_ZONE:
      case TIMESTAMP_WITH_LOCAL_TIME_ZONE:
        return own instanceof ArrowType.Timestamp ? timestamp(type, vector) : null;
      default:
        return null;
    }
  }

  static boolean rounds(LogicalType type, ArrowType own) {
    return ticksASecond(own) > ticksASecond(type);
  }

  private static @Nullable Getter integer(FieldVector vector, int bits, LongFunction<Object> box) {
    if (!(vector instanceof BaseIntVector)) {
      return null;
    }
    ArrowType.Int own = (ArrowType.Int) vector.getField().getType();
    boolean fits = own.getIsSigned() ? own.getBitWidth() <= bits : own.getBitWidth() < bits;
    return fits ? i -> box.apply(((BaseIntVector) vector).getValueAsLong(i)) : null;
  }

  private static @Nullable Getter decimal(DecimalType type, FieldVector vector, String path) {
    ArrowType own = vector.getField().getType();
    IntFunction<BigDecimal> values;
    if (own instanceof ArrowType.Decimal
        && ((ArrowType.Decimal) own).getScale() == type.getScale()) {
      values = i -> (BigDecimal) vector.getObject(i);
    } else if (vector instanceof UInt8Vector && type.getScale() == 0) {
      values = i -> new BigDecimal(((UInt8Vector) vector).getObjectNoOverflow(i));
    } else {
      return null;
    }
    return index -> {
      BigDecimal value = values.apply(index);
      DecimalData fitted = DecimalData.fromBigDecimal(value, type.getPrecision(), type.getScale());
      if (fitted == null) {
        throw new InvalidInputException(
            "column " + path + " has the value " + value + ", which " + type + " cannot hold");
      }
      return fitted;
    };
  }

  private static Getter millis(FieldVector vector, LongFunction<Object> box) {
    IntToLongFunction ticks = ticks(vector);
    long aSecond = ticksASecond(vector.getField().getType());
    return aSecond == 1
        ? i -> box.apply(Math.multiplyExact(ticks.applyAsLong(i), MILLIS_A_SECOND))
        : i -> box.apply(Math.floorDiv(ticks.applyAsLong(i), aSecond / MILLIS_A_SECOND));
  }

  private static @Nullable Getter timestamp(LogicalType type, FieldVector vector) {
    ArrowType.Timestamp own = (ArrowType.Timestamp) vector.getField().getType();
    if ((own.getTimezone() != null) != type.is(LogicalTypeRoot.TIMESTAMP_WITH_LOCAL_TIME_ZONE)) {
      return null;
    }
    IntToLongFunction ticks = ticks(vector);
    long aSecond = Math.min(ticksASecond(own), ticksASecond(type));
    long finer = ticksASecond(own) / aSecond;
    return index -> {
      long value = Math.floorDiv(ticks.applyAsLong(index), finer);
      long millis = Math.multiplyExact(Math.floorDiv(value, aSecond), MILLIS_A_SECOND);
      long nanos = Math.floorMod(value, aSecond) * (NANOS_A_SECOND / aSecond);
      return TimestampData.fromEpochMillis(
          millis + nanos / NANOS_A_MILLI, (int) (nanos % NANOS_A_MILLI));
    };
  }

  private static IntToLongFunction ticks(FieldVector vector) {
    ArrowBuf data = vector.getDataBuffer();
    return ((BaseFixedWidthVector) vector).getTypeWidth() == Integer.BYTES
        ? i -> data.getInt((long) i * Integer.BYTES)
        : i -> data.getLong((long) i * Long.BYTES);
  }

  private static long ticksASecond(LogicalType type) {
    return type.is(LogicalTypeFamily.TIMESTAMP)
        ? ticksASecond(ArrowSchemas.unit(type))
        : MILLIS_A_SECOND;
  }

  /** Zero for a type that is no time. */
  private static long ticksASecond(ArrowType type) {
    switch (type.getTypeID()) {
      case Time:
        return ticksASecond(((ArrowType.Time) type).getUnit());
      case Duration:
        return ticksASecond(((ArrowType.Duration) type).getUnit());
      case Timestamp:
        return ticksASecond(((ArrowType.Timestamp) type).getUnit());
      default:
        return 0;
    }
  }

  private static long ticksASecond(TimeUnit unit) {
    switch (unit) {
      case SECOND:
        return 1;
      case MILLISECOND:
        return MILLIS_A_SECOND;
      case MICROSECOND:
        return NANOS_A_SECOND / 1000;
      default:
        return NANOS_A_SECOND;
    }
  }
}
