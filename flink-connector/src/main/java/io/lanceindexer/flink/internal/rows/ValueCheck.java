package io.lanceindexer.flink.internal.rows;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.internal.append.AppendTable;
import io.lanceindexer.internal.append.Limits;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.flink.table.data.ArrayData;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.GenericArrayData;
import org.apache.flink.table.data.MapData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.data.binary.BinaryArrayData;
import org.apache.flink.table.data.binary.BinaryRowData;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.utils.LogicalTypeChecks;
import org.jspecify.annotations.Nullable;

/**
 * Finds the values of one field that {@link ColumnWriter} or Lance would refuse. They refuse a
 * whole batch, and cannot say for which row.
 */
final class ValueCheck {
  /** Judges a value. */
  @FunctionalInterface
  interface Rule<T> {
    @Nullable Misfit misfit(T value);
  }

  private final String path;
  private final Limits limits;
  private final AppendTable table;

  /** What is wrong with a null, if anything. */
  private final @Nullable Misfit ofNull;

  /** Null where every value of the right class fits. */
  private final @Nullable Rule<Object> rule;

  /** {@code field} is what {@link ArrowSchemas} made of {@code type}. */
  ValueCheck(LogicalType type, Field field, Limits limits, String path, AppendTable table) {
    this.path = path;
    this.limits = limits;
    this.table = table;
    if (!field.isNullable()) {
      boolean isKey = field.getMetadata().containsKey(AppendTable.KEY_POSITION);
      ofNull = Misfit.of(path, isKey ? "is in the key, and takes no nulls" : "takes no nulls");
    } else {
      ofNull = limits.noNulls == null ? null : Misfit.of(path, "is null, but " + limits.noNulls);
    }
    rule = rule(ArrowSchemas.stored(type), field);
  }

  /** Checks the members of rows of type {@code row} that are at {@code positions}. */
  static Rule<RowData> members(
      LogicalType row, List<ValueCheck> checks, int[] positions, @Nullable String path) {
    RowData.FieldGetter[] getters = MembersWriter.getters(row);
    ValueCheck[] members = checks.toArray(ValueCheck[]::new);
    return value -> {
      if (value.getArity() != members.length) {
        String what = path == null ? "it" : "column " + path;
        String sizes = " has " + value.getArity() + " fields, but its type has " + members.length;
        return new Misfit(path, what + sizes, false);
      }
      boolean binary = value instanceof BinaryRowData;
      for (int position : positions) {
        ValueCheck member = members[position];
        if (binary && member.rule == null && !value.isNullAt(position)) {
          continue;
        }
        try {
          Misfit misfit = member.misfit(getters[position].getFieldOrNull(value));
          if (misfit != null) {
            return misfit;
          }
        } catch (ClassCastException e) {
          return Misfit.ofType(member.path, String.valueOf(e.getMessage()));
        }
      }
      return null;
    };
  }

  /** A check for each member of {@code row}. */
  static List<ValueCheck> ofMembers(
      LogicalType row, List<Field> fields, List<Limits> limits, String prefix, AppendTable table) {
    List<LogicalType> types = LogicalTypeChecks.getFieldTypes(row);
    ValueCheck[] checks = new ValueCheck[types.size()];
    for (int i = 0; i < checks.length; i++) {
      Field field = fields.get(i);
      checks[i] =
          new ValueCheck(types.get(i), field, limits.get(i), prefix + field.getName(), table);
    }
    return List.of(checks);
  }

  private @Nullable Misfit misfit(@Nullable Object value) {
    if (value == null) {
      return ofNull;
    }
    return rule == null ? null : rule.misfit(value);
  }

  private @Nullable Rule<Object> rule(LogicalType type, Field field) {
    switch (field.getType().getTypeID()) {
      case Struct:
        return struct(type, field);
      case Map:
        return map(type, field.getChildren().get(0).getChildren());
      case List:
      case FixedSizeList:
        return array(type, field.getChildren().get(0));
      case Utf8:
        return value -> text(((StringData) value).toBytes());
      case Binary:
        return limits.length < 0 ? null : value -> length(((byte[]) value).length, "bytes");
      case Decimal:
        return value -> decimal((DecimalData) value, (ArrowType.Decimal) field.getType());
      case Timestamp:
        return value -> timestamp((TimestampData) value, (ArrowType.Timestamp) field.getType());
      case Duration:
        return value -> magnitude((long) value, value);
      default:
        return null;
    }
  }

  private Rule<Object> struct(LogicalType type, Field field) {
    List<ValueCheck> checks =
        ofMembers(type, field.getChildren(), limits.children, path + ".", table);
    Rule<RowData> all = members(type, checks, IntStream.range(0, checks.size()).toArray(), path);
    return value -> all.misfit((RowData) value);
  }

  private Rule<Object> map(LogicalType type, List<Field> pair) {
    Rule<ArrayData> keys = elements(type.getChildren().get(0), pair.get(0), 0, ".key");
    Rule<ArrayData> values = elements(ArrowSchemas.valuesOf(type), pair.get(1), 1, ".value");
    return value -> {
      Misfit misfit = keys.misfit(((MapData) value).keyArray());
      return misfit != null ? misfit : values.misfit(((MapData) value).valueArray());
    };
  }

  private Rule<Object> array(LogicalType type, Field item) {
    Rule<ArrayData> elements = elements(type.getChildren().get(0), item, 0, "[]");
    return value -> {
      Misfit misfit = length(((ArrayData) value).size(), "elements");
      return misfit != null ? misfit : elements.misfit((ArrayData) value);
    };
  }

  private Rule<ArrayData> elements(LogicalType type, Field field, int child, String suffix) {
    ValueCheck check =
        new ValueCheck(type, field, limits.children.get(child), path + suffix, table);
    ArrayData.ElementGetter getter = ElementsWriter.getter(type);
    return array -> {
      // One element speaks for all, which spares embeddings a pass.
      boolean alike =
          check.rule == null
              && (array instanceof BinaryArrayData
                  ? check.ofNull == null || !((BinaryArrayData) array).anyNull()
                  : array instanceof GenericArrayData
                      && ((GenericArrayData) array).isPrimitiveArray());
      for (int i = 0; i < (alike ? Math.min(1, array.size()) : array.size()); i++) {
        Misfit misfit = check.misfit(getter.getElementOrNull(array, i));
        if (misfit != null) {
          return misfit;
        }
      }
      return null;
    };
  }

  private @Nullable Misfit length(int length, String unit) {
    return limits.length < 0 || length == limits.length
        ? null
        : Misfit.of(path, "takes " + limits.length + " " + unit + ", not " + length);
  }

  private @Nullable Misfit text(byte[] bytes) {
    if (!isUtf8(bytes)) {
      return Misfit.of(path, "has text that is not UTF-8");
    }
    String fault = limits.json ? table.jsonFault(bytes) : null;
    return fault == null ? null : Misfit.of(path, "takes only JSON: " + fault);
  }

  private static boolean isUtf8(byte[] bytes) {
    int bits = 0;
    for (byte each : bytes) {
      bits |= each;
    }
    try {
      return bits >= 0 || UTF_8.newDecoder().decode(ByteBuffer.wrap(bytes)).hasRemaining();
    } catch (CharacterCodingException e) {
      return false;
    }
  }

  private @Nullable Misfit decimal(DecimalData value, ArrowType.Decimal type) {
    BigDecimal number = value.toBigDecimal();
    if (number.scale() == type.getScale() && number.precision() <= type.getPrecision()) {
      return null;
    }
    String declared = "DECIMAL(" + type.getPrecision() + ", " + type.getScale() + ")";
    return Misfit.ofType(path, number + " is no " + declared);
  }

  private @Nullable Misfit timestamp(TimestampData value, ArrowType.Timestamp type) {
    try {
      return magnitude(PrimitiveSetters.ticks(value, type.getUnit(), path), value);
    } catch (InvalidInputException e) {
      return new Misfit(path, String.valueOf(e.getMessage()), true);
    }
  }

  private @Nullable Misfit magnitude(long ticks, Object value) {
    return limits.magnitude < 0 || (-limits.magnitude <= ticks && ticks <= limits.magnitude)
        ? null
        : Misfit.of(path, "cannot hold " + value + " in the table's unit");
  }
}
