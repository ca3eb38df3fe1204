package io.lanceindexer.flink.internal.sql;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Namespace;
import java.util.HashMap;
import java.util.Map;
import java.util.regex.Pattern;
import org.apache.flink.configuration.GlobalConfiguration;

/**
 * Reads the options of a store or a namespace, which may hold credentials. Flink masks the value of
 * every option that has "secret" in its name, so each may be given under such a name.
 */
public final class SecretOptions {
  private static final String SECRET = "secret.";
  private static final String IMPLEMENTATION = "impl";
  private static final Pattern SECRET_NAME =
      Pattern.compile(
          "(?i).*(key|key_base64|credential|encryption_key_sha256)"
              + "|(.*\\.)?headers?\\..*(auth|key|cookie|sig).*");
  private static final Pattern URL_WITH_SECRET = Pattern.compile("://[^/@]*:[^/@]*@|[?&]sig=");

  private SecretOptions() {}

  /** The namespace that the options under {@code prefix} describe. */
  public static Namespace namespace(Map<String, String> options, String prefix) {
    Map<String, String> own = under(options, prefix);
    String implementation = own.remove(IMPLEMENTATION);
    if (implementation == null) {
      throw new InvalidInputException("option '" + prefix + IMPLEMENTATION + "' is missing");
    }
    return Namespace.of(implementation, own);
  }

  /**
   * The options under {@code prefix}, by their own names. Refuses a secret that Flink would show.
   */
  static Map<String, String> under(Map<String, String> options, String prefix) {
    Map<String, String> found = new HashMap<>();
    options.forEach(
        (name, value) -> {
          if (!name.startsWith(prefix)) {
            return;
          }
          String option =
              name.substring(prefix.length()).replaceFirst("^(storage\\.)?secret\\.", "$1");
          boolean secret =
              SECRET_NAME.matcher(name).matches() || URL_WITH_SECRET.matcher(value).find();
          if (secret && !GlobalConfiguration.isSensitive(name)) {
            throw new InvalidInputException(
                "Flink would show the value of option '"
                    + name
                    + "' in its errors and logs; name it '"
                    + (prefix + SECRET + option)
                    + "'");
          }
          if (found.put(option, value) != null) {
            throw new InvalidInputException("option '" + prefix + option + "' is given twice");
          }
        });
    return found;
  }
}
