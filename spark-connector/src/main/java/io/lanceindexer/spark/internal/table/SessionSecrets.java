package io.lanceindexer.spark.internal.table;

import io.lanceindexer.InvalidInputException;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.spark.SparkConf;

/**
 * Refuses to start work in a session whose jobs would write a catalog's secret to the event log.
 *
 * <p>Spark gives each SQL job all of the session's {@code spark.*} settings as properties. The log
 * hides one only if the application started with that name, and {@code spark.redaction.regex}
 * matches it. A catalog cannot make Spark hide more.
 */
final class SessionSecrets {
  private static final String HIDDEN_BY_DEFAULT = "(?i)secret|password|token";
  private static final Pattern SECRET =
      Pattern.compile(
          "(spark\\.sql\\.catalog\\.[^.]+)\\.(?i:secret\\..+|.*"
              + "(?:secret|token|password|authorization|cookie|key|key_base64))");

  private SessionSecrets() {}

  /** Looks at all of this connector's catalogs, because a job carries the settings of all. */
  static void requireHidden(SparkConf application, Map<String, String> session) {
    if (!application.getBoolean("spark.eventLog.enabled", false)) {
      return;
    }
    Pattern hidden = Pattern.compile(application.get("spark.redaction.regex", HIDDEN_BY_DEFAULT));
    for (String name : session.keySet()) {
      Matcher secret = SECRET.matcher(name);
      if (!secret.matches() || !CatalogOptions.isOurs(session.getOrDefault(secret.group(1), ""))) {
        continue;
      }
      if (!application.contains(name)) {
        throw refusal(
            name,
            "it was first set in a running session. Unset it, and give it as secret.<name> when"
                + " the application starts; it may be changed after that. Hadoop's fs.* settings"
                + " and IndexActions.storageOptions can be set at any time");
      }
      if (!hidden.matcher(name).find()) {
        throw refusal(
            name,
            "spark.redaction.regex does not match its name. Give it as secret.<name>, and keep"
                + " 'secret' in that regex");
      }
    }
  }

  private static InvalidInputException refusal(String name, String reason) {
    return new InvalidInputException(
        "cannot use "
            + name
            + ": Spark shows its value in the event log, because "
            + reason
            + ". An option of a namespace is given as secret.namespace.<name>");
  }
}
