package io.lanceindexer.spark.internal.table;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.TableVersion;
import java.time.Instant;
import java.time.ZoneId;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Collectors;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.util.DateTimeUtils;
import org.apache.spark.unsafe.types.UTF8String;
import scala.Option;

/** The options that choose a branch and a version, wherever a user may give them. */
public final class TimeTravel {
  private static final String BRANCH = "branch";
  private static final List<String> VERSIONS =
      List.of("version", "versionasof", "tag", "timestamp", "timestampasof");

  private TimeTravel() {}

  /** Applies these options, and removes them from {@code options}, whose names are lower-case. */
  public static SessionTable take(SessionTable table, Map<String, String> options) {
    List<String> given =
        VERSIONS.stream().filter(options::containsKey).collect(Collectors.toList());
    if (given.size() + table.settings().at().stream().count() > 1) {
      throw new InvalidInputException(
          "a read has one version: give only one of VERSION AS OF, TIMESTAMP AS OF and " + given);
    }
    SessionTable chosen = table;
    for (String option : given) {
      TableVersion version =
          version(table.spark(), option, Objects.requireNonNull(options.remove(option)));
      chosen = chosen.with(settings -> settings.at(version));
    }
    String branch = options.remove(BRANCH);
    if (branch == null) {
      return chosen;
    }
    if (table.settings().branch().filter(named -> !named.equals(branch)).isPresent()) {
      throw new InvalidInputException("the table's name has another branch than " + branch);
    }
    return chosen.with(settings -> settings.branch(branch));
  }

  private static TableVersion version(SparkSession spark, String option, String value) {
    if (option.startsWith("version")) {
      return TableVersion.parse(value);
    }
    if (option.equals("tag")) {
      return TableVersion.tag(value);
    }
    ZoneId zone = DateTimeUtils.getZoneId(spark.conf().get("spark.sql.session.timeZone"));
    Option<Object> micros = DateTimeUtils.stringToTimestamp(UTF8String.fromString(value), zone);
    if (micros.isEmpty()) {
      throw new InvalidInputException(
          option + " cannot be '" + value + "'; write it as 2025-06-30 12:00:00");
    }
    return TableVersion.time(instant((Long) micros.get()));
  }

  /** Spark holds a timestamp as microseconds. */
  public static Instant instant(long micros) {
    return Instant.EPOCH.plus(micros, ChronoUnit.MICROS);
  }
}
