package io.lanceindexer.spark.internal.hadoop;

import java.io.Serializable;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.function.Supplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.hadoop.conf.Configuration;

/**
 * Turns the settings of S3A, EMRFS, the GCS connector and ABFS into Lance's storage options, so
 * that a cluster that reaches a bucket can index in it. The connectors themselves are never loaded.
 *
 * <p>An index holds a column's values. So each setting that decides who calls the store, or how an
 * object is protected, is translated, or replaced by the user's storage options, or refused.
 */
public final class HadoopStorage implements Serializable {
  private static final long serialVersionUID = 1L;

  private static final Pattern LOCATION =
      Pattern.compile("(?is)(s3[an]?|s3\\+ddb|gs|abfss?)://(?:([^/@]*)@)?([^/?]+).*");

  private final String scheme;
  private final String container;
  private final String host;
  private final Map<String, String> settings = new HashMap<>();

  /** Copies the settings now, if the table is in a store that they can describe. */
  public HadoopStorage(String table, Supplier<Configuration> hadoop) {
    Matcher location = LOCATION.matcher(table);
    boolean described = location.matches();
    scheme = described ? location.group(1).toLowerCase(Locale.ROOT) : "";
    container = described && location.group(2) != null ? location.group(2) : "";
    host = described ? location.group(3) : "";
    if (isS3()) {
      // Hadoop's configuration has this file only once EMRFS has been loaded.
      Configuration emrfs = new Configuration(false);
      emrfs.addResource("emrfs-site.xml");
      copy(emrfs);
    }
    if (described) {
      copy(hadoop.get());
    }
  }

  private void copy(Configuration hadoop) {
    hadoop.forEach(setting -> settings.put(setting.getKey(), setting.getValue()));
  }

  private boolean isS3() {
    return scheme.startsWith("s3");
  }

  /**
   * Adds Hadoop's settings to the options that the user gave, which win under any of their names.
   */
  public Map<String, String> complete(Map<String, String> given) {
    return complete(given, System.getenv());
  }

  Map<String, String> complete(Map<String, String> given, Map<String, String> environment) {
    if (scheme.isEmpty()) {
      return given;
    }
    if (isS3()) {
      return s3(given).translate(environment);
    }
    HadoopSettings hadoop = new HadoopSettings(settings);
    return scheme.equals("gs")
        ? new GcsTranslation(hadoop, given).translate()
        : new AbfsTranslation(hadoop, container, host, given).translate();
  }

  /** Refuses the settings that Lance cannot follow, but that a read does not depend on. */
  public void checkWritable(Map<String, String> given) {
    if (isS3()) {
      s3(given).refuseAcl();
    }
  }

  private S3Translation s3(Map<String, String> given) {
    return new S3Translation(new HadoopSettings(settings), scheme, host, given);
  }
}
