package io.lanceindexer.cli;

import java.time.Duration;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import picocli.CommandLine.ITypeConverter;
import picocli.CommandLine.TypeConversionException;

/** Sizes, times and counts, as people write them. */
final class Units {
  private static final String SIZE_PREFIXES = "KMGT";
  private static final Pattern SIZE =
      Pattern.compile("(\\d{1,18}(?:\\.\\d+)?) ?(?:([KMGT])I?)?B?", Pattern.CASE_INSENSITIVE);
  private static final Pattern AGE = Pattern.compile("(\\d{1,9})([smhd])");
  private static final Map<String, Long> SECONDS =
      Map.of("s", 1L, "m", 60L, "h", 3600L, "d", 86_400L);

  private Units() {}

  /** Reads a size. Units are powers of 1024, as the JVM's are. */
  static final class SizeConverter implements ITypeConverter<Long> {
    @Override
    public Long convert(String text) {
      Matcher size = SIZE.matcher(text);
      if (!size.matches()) {
        throw new TypeConversionException("'" + text + "' is not a size such as 512M or 8G");
      }
      String prefix = size.group(2);
      int power = prefix == null ? 0 : SIZE_PREFIXES.indexOf(prefix.toUpperCase(Locale.ROOT)) + 1;
      return (long) (Double.parseDouble(size.group(1)) * Math.pow(1024, power));
    }
  }

  static Duration parseDuration(String text) {
    Matcher age = AGE.matcher(text.equals("0") ? "0s" : text);
    if (!age.matches()) {
      throw new TypeConversionException("'" + text + "' is not an age such as 90s, 30m, 24h or 7d");
    }
    return Duration.ofSeconds(
        Long.parseLong(age.group(1)) * SECONDS.getOrDefault(age.group(2), 1L));
  }

  static String size(long bytes) {
    int power = Math.min((63 - Long.numberOfLeadingZeros(bytes | 1)) / 10, SIZE_PREFIXES.length());
    return power == 0
        ? bytes + " B"
        : String.format(
            Locale.ROOT,
            "%.1f %ciB",
            bytes / Math.pow(1024, power),
            SIZE_PREFIXES.charAt(power - 1));
  }

  static String time(double seconds) {
    if (seconds < 59.95) {
      return String.format(Locale.ROOT, seconds < 9.995 ? "%.2f s" : "%.1f s", seconds);
    }
    long whole = Math.round(seconds);
    return whole < 3600
        ? whole / 60 + " min " + whole % 60 + " s"
        : whole / 3600 + " h " + whole / 60 % 60 + " min";
  }

  static String rate(double perSecond, String plural) {
    if (perSecond < 1) {
      return String.format(Locale.ROOT, "%.1f %s/min", perSecond * 60, plural);
    }
    return String.format(
        Locale.ROOT, perSecond < 100 ? "%.1f %s/s" : "%,.0f %s/s", perSecond, plural);
  }

  static String count(long count, String noun) {
    return String.format(Locale.ROOT, "%,d %s%s", count, noun, count == 1 ? "" : "s");
  }
}
