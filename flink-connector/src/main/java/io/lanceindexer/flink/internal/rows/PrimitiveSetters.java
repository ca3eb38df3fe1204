package io.lanceindexer.flink.internal.rows;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.flink.internal.rows.ColumnWriter.Setter;
import java.util.function.ObjIntConsumer;
import org.apache.arrow.vector.BaseFixedWidthVector;
import org.apache.arrow.vector.BaseVariableWidthVector;
import org.apache.arrow.vector.BigIntVector;
import org.apache.arrow.vector.BitVector;
import org.apache.arrow.vector.DateDayVector;
import org.apache.arrow.vector.DecimalVector;
import org.apache.arrow.vector.DurationVector;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.Float4Vector;
import org.apache.arrow.vector.Float8Vector;
import org.apache.arrow.vector.IntVector;
import org.apache.arrow.vector.SmallIntVector;
import org.apache.arrow.vector.TimeMilliVector;
import org.apache.arrow.vector.TimeStampVector;
import org.apache.arrow.vector.TinyIntVector;
import org.apache.arrow.vector.types.TimeUnit;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;

/** Sets Flink's internal values in the vectors that have no children. */
final class PrimitiveSetters {
  private static final long NANOS_A_SECOND = 1_000_000_000L;

  private PrimitiveSetters() {}

  static Setter of(FieldVector vector, String path) {
    switch (vector.getMinorType()) {
      case NULL:
        return (index, value) -> 0;
      case VARCHAR:
        return (index, value) -> bytes(vector, index, ((StringData) value).toBytes());
      case VARBINARY:
        return (index, value) -> bytes(vector, index, (byte[]) value);
      default:
        ObjIntConsumer<Object> fixed = fixedWidth(vector, path);
        int width = Math.max(1, ((BaseFixedWidthVector) vector).getTypeWidth());
        return (index, value) -> {
          fixed.accept(value, index);
          return width;
        };
    }
  }

  private static long bytes(FieldVector vector, int index, byte[] value) {
    ((BaseVariableWidthVector) vector).setSafe(index, value);
    return (long) Integer.BYTES + value.length;
  }

  private static ObjIntConsumer<Object> fixedWidth(FieldVector vector, String path) {
    switch (vector.getMinorType()) {
      case BIT:
        return (value, i) -> ((BitVector) vector).setSafe(i, (Boolean) value ? 1 : 0);
      case TINYINT:
        return (value, i) -> ((TinyIntVector) vector).setSafe(i, (byte) value);
      case SMALLINT:
        return (value, i) -> ((SmallIntVector) vector).setSafe(i, (short) value);
      case INT:
        return (value, i) -> ((IntVector) vector).setSafe(i, (int) value);
      case BIGINT:
        return (value, i) -> ((BigIntVector) vector).setSafe(i, (long) value);
      case FLOAT4:
        return (value, i) -> ((Float4Vector) vector).setSafe(i, (float) value);
      case FLOAT8:
        return (value, i) -> ((Float8Vector) vector).setSafe(i, (double) value);
      case DECIMAL:
        return (value, i) ->
            ((DecimalVector) vector).setSafe(i, ((DecimalData) value).toBigDecimal());
      case DATEDAY:
        return (value, i) -> ((DateDayVector) vector).setSafe(i, (int) value);
      case TIMEMILLI:
        return (value, i) -> ((TimeMilliVector) vector).setSafe(i, (int) value);
      case DURATION:
        return (value, i) -> ((DurationVector) vector).setSafe(i, (long) value);
      default:
        TimeUnit unit = ((ArrowType.Timestamp) vector.getField().getType()).getUnit();
        return (value, i) ->
            ((TimeStampVector) vector).setSafe(i, ticks((TimestampData) value, unit, path));
    }
  }

  static long ticks(TimestampData time, TimeUnit unit, String path) {
    long millis = time.getMillisecond();
    switch (unit) {
      case SECOND:
        return Math.floorDiv(millis, 1000);
      case MILLISECOND:
        return millis;
      default:
        long ticksAMilli = unit == TimeUnit.MICROSECOND ? 1000 : NANOS_A_SECOND / 1000;
        long fraction = time.getNanoOfMillisecond() * ticksAMilli * 1000 / NANOS_A_SECOND;
        try {
          return Math.addExact(Math.multiplyExact(millis, ticksAMilli), fraction);
        } catch (ArithmeticException e) {
          throw new InvalidInputException(
              "column " + path + " cannot hold " + time + "; declare a lower precision");
        }
    }
  }
}
