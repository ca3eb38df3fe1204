package io.lanceindexer;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.Serializable;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * The values of one column of some keys, as {@code GivenColumn} of {@code lookup.rs} takes them.
 */
final class KeyColumn implements Serializable {
  private static final long serialVersionUID = 1L;
  private static final int MOST_DIGITS = 76;
  private static final int NANOS_PER_MICRO = 1000;

  private final String name;
  private final List<@Nullable String> texts = new ArrayList<>();
  private final String arrowType;

  KeyColumn(String name, List<?> given) {
    this.name = Objects.requireNonNull(name, "column");
    try {
      arrowType = convert(given);
    } catch (ArithmeticException e) {
      throw wrong("are past the range of their type");
    }
  }

  Map<String, Object> toJson() {
    return Map.of("name", name, "arrow_type", arrowType, "values", texts);
  }

  /** Fills {@link #texts}, and gives the type that the first value calls for. */
  private String convert(List<?> given) {
    Object first = given.stream().filter(Objects::nonNull).findFirst().orElse(null);
    if (first == null) {
      given.forEach(none -> texts.add(null));
      return "Null";
    } else if (first instanceof CharSequence) {
      return each(given, CharSequence.class, text -> text, "Utf8");
    } else if (first instanceof Boolean) {
      return each(given, Boolean.class, flag -> flag, "Boolean");
    } else if (isFloat(first)) {
      return each(given, Number.class, this::asDouble, "Float64");
    } else if (first instanceof Number) {
      return exactNumbers(given);
    } else if (first instanceof byte[]) {
      return each(given, byte[].class, KeyColumn::asText, "Binary");
    } else if (first instanceof UUID) {
      return each(given, UUID.class, id -> asText(bytesOf(id)), "Binary");
    } else if (first instanceof LocalDate) {
      return each(given, LocalDate.class, day -> Math.toIntExact(day.toEpochDay()), "Date32");
    } else if (first instanceof LocalTime) {
      return each(given, LocalTime.class, LocalTime::toNanoOfDay, "Time64(Nanosecond)");
    } else if (first instanceof Duration) {
      return spans(given, Duration.class, span -> span, "Duration(%s)");
    } else if (first instanceof Instant) {
      return spans(given, Instant.class, KeyColumn::sinceEpoch, "Timestamp(%s, None)");
    } else if (first instanceof LocalDateTime) {
      Function<LocalDateTime, Duration> span = time -> sinceEpoch(time.toInstant(ZoneOffset.UTC));
      return spans(given, LocalDateTime.class, span, "Timestamp(%s, None)");
    }
    throw wrong("cannot be of class " + first.getClass().getName());
  }

  private <T> String each(List<?> given, Class<T> type, Function<T, Object> text, String result) {
    for (Object value : given) {
      texts.add(value == null ? null : text.apply(as(type, value)).toString());
    }
    return result;
  }

  private <T> T as(Class<T> type, Object value) {
    if (!type.isInstance(value)) {
      throw wrong("mix " + type.getSimpleName() + " and " + value.getClass().getSimpleName());
    }
    return type.cast(value);
  }

  private String exactNumbers(List<?> given) {
    if (given.stream().allMatch(value -> value == null || isInteger(value))) {
      return each(given, Number.class, number -> number, "Int64");
    }
    int scale =
        given.stream()
            .filter(Objects::nonNull)
            .mapToInt(value -> Math.max(0, asDecimal(value).scale()))
            .max()
            .orElse(0);
    Function<Object, Object> text =
        value -> {
          BigDecimal number = asDecimal(value);
          if (Math.max(0L, (long) number.precision() - number.scale()) + scale > MOST_DIGITS) {
            throw wrong("need more than " + MOST_DIGITS + " digits");
          }
          return number.toPlainString();
        };
    return each(given, Object.class, text, "Decimal256(" + MOST_DIGITS + ", " + scale + ")");
  }

  /** Nanoseconds reach only the years 1677 to 2262, so they are used only where they are needed. */
  private <T> String spans(
      List<?> given, Class<T> type, Function<T, Duration> span, String result) {
    boolean inMicros =
        given.stream()
            .filter(Objects::nonNull)
            .allMatch(value -> span.apply(as(type, value)).toNanosPart() % NANOS_PER_MICRO == 0);
    Duration unit = Duration.ofNanos(inMicros ? NANOS_PER_MICRO : 1);
    String named = String.format(result, inMicros ? "Microsecond" : "Nanosecond");
    return each(given, type, value -> span.apply(value).dividedBy(unit), named);
  }

  private Object asDouble(Number number) {
    if (!isFloat(number)) {
      throw wrong("mix floats and exact numbers");
    }
    return number.doubleValue();
  }

  private BigDecimal asDecimal(Object value) {
    if (isInteger(value) || value instanceof BigInteger) {
      return new BigDecimal(value.toString());
    }
    return as(BigDecimal.class, value).stripTrailingZeros();
  }

  private static boolean isFloat(Object value) {
    return value instanceof Double || value instanceof Float;
  }

  private static boolean isInteger(Object value) {
    return value instanceof Long
        || value instanceof Integer
        || value instanceof Short
        || value instanceof Byte;
  }

  private static Duration sinceEpoch(Instant instant) {
    return Duration.between(Instant.EPOCH, instant);
  }

  private static String asText(byte[] bytes) {
    return new String(bytes, ISO_8859_1);
  }

  private static byte[] bytesOf(UUID id) {
    ByteBuffer bytes = ByteBuffer.allocate(2 * Long.BYTES);
    return bytes.putLong(id.getMostSignificantBits()).putLong(id.getLeastSignificantBits()).array();
  }

  private InvalidInputException wrong(String why) {
    return new InvalidInputException("the keys of column '" + name + "' " + why);
  }
}
