package io.lanceindexer.spark.internal.hadoop;

import com.grack.nanojson.JsonWriter;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.StorageException;
import java.io.IOException;
import java.io.Serializable;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.hadoop.conf.Configuration;

/**
 * Turns the settings of Hadoop's S3A, GCS and ABFS connectors into Lance's storage options, so that
 * a cluster that reaches a bucket can index in it. The connectors themselves are never loaded.
 */
public final class HadoopStorage implements Serializable {
  private static final long serialVersionUID = 1L;

  private static final Pattern LOCATION =
      Pattern.compile("(?i)(s3[an]?|s3\\+ddb|gs|abfss?)://(?:[^/@]*@)?([^/?]+).*");
  private static final Pattern AZURE_AUTHORITY = Pattern.compile("(https?://[^/]+)/([^/]+)/.*");

  /** Hosts that cannot have a bucket's name put before them. */
  private static final Pattern LITERAL_HOST = Pattern.compile("(localhost|[0-9.]+|\\[.*])(:\\d+)?");

  /** Lance takes most options both with and without a store's prefix. */
  private static final Pattern OPTION_AFFIXES =
      Pattern.compile("^(aws|google|azure_storage|azure)_|(?<=endpoint)_url(_s3)?$");

  /** The options that say who is calling, without their prefixes. */
  private static final Pattern IDENTITY =
      Pattern.compile(
          ".*(access_key|account_key|master_key|sas_key|token|client_id|client_secret|tenant_id|authority_"
              + "id|service_account|credentials|role_arn|skip_signature|provider_scheme).*");

  private static final Map<String, String> S3_ENCRYPTION =
      Map.of(
          "AES256", "AES256", "SSE-KMS", "aws:kms", "DSSE-KMS", "aws:kms:dsse", "SSE-C", "sse-c");

  private final String scheme;
  private final String host;
  private final Map<String, String> settings = new HashMap<>();

  /** Copies the settings now, if the table is in a store that they can describe. */
  public HadoopStorage(String table, Supplier<Configuration> hadoop) {
    Matcher location = LOCATION.matcher(table);
    boolean described = location.matches();
    scheme = described ? location.group(1).toLowerCase(Locale.ROOT) : "";
    host = described ? location.group(2) : "";
    if (described) {
      hadoop.get().forEach(setting -> settings.put(setting.getKey(), setting.getValue()));
    }
  }

  /**
   * Adds Hadoop's settings to the options that the user gave, which win under any of their names.
   * Credentials come from one side only, since a key of one fails with a token of the other.
   */
  public Map<String, String> complete(Map<String, String> given) {
    if (scheme.isEmpty()) {
      return given;
    }
    Translation found = new Translation();
    if (scheme.startsWith("s3")) {
      found.s3();
    } else if (scheme.equals("gs")) {
      found.gcs();
    } else {
      found.azure();
    }
    Set<String> taken =
        given.keySet().stream().map(HadoopStorage::bare).collect(Collectors.toSet());
    boolean identified = taken.stream().anyMatch(IDENTITY.asMatchPredicate());
    if (taken.contains("endpoint")) {
      taken.add("virtual_hosted_style_request");
    }
    Map<String, String> options = new HashMap<>(given);
    found.options.forEach(
        (name, value) -> {
          if (!taken.contains(bare(name)) && !(identified && IDENTITY.matcher(name).matches())) {
            options.put(name, value);
          }
        });
    return options;
  }

  private static String bare(String option) {
    return OPTION_AFFIXES.matcher(option.toLowerCase(Locale.ROOT)).replaceAll("");
  }

  private final class Translation {
    private final Configuration hadoop = new Configuration(false);
    private final Map<String, String> options = new HashMap<>();

    /** The names that a setting may have, the most specific first. */
    private Function<String, List<String>> names = List::of;

    Translation() {
      settings.forEach(hadoop::set);
    }

    void s3() {
      names = key -> List.of("fs.s3a.bucket." + host + "." + key, "fs.s3a." + key);
      Optional<String> keyStores = get("security.credential.provider.path");
      keyStores.ifPresent(paths -> hadoop.set("hadoop.security.credential.provider.path", paths));
      if (get("aws.credentials.provider").orElse("").matches("[\\w.]+Anonymous\\w+")) {
        options.put("aws_skip_signature", "true");
      } else {
        copySecret("access.key", "aws_access_key_id");
        copySecret("secret.key", "aws_secret_access_key");
        copySecret("session.token", "aws_session_token");
      }
      copy("endpoint.region", "aws_region");
      copy("requester.pays.enabled", "aws_request_payer");
      // Spark fills in the global endpoint when there is none. Lance finds the regional one itself.
      get("endpoint").filter(e -> !e.equals("s3.amazonaws.com")).ifPresent(this::s3Endpoint);
      get("encryption.algorithm")
          .or(() -> get("server-side-encryption-algorithm"))
          .ifPresent(this::s3Encryption);
    }

    private void s3Endpoint(String endpoint) {
      String[] parts = endpoint.replaceFirst("/+$", "").split("://", 2);
      boolean secure =
          parts.length == 2
              ? !parts[0].equalsIgnoreCase("http")
              : flag("connection.ssl.enabled", true);
      String server = parts[parts.length - 1];
      boolean bucketInHost =
          !flag("path.style.access", false)
              && !host.contains(".")
              && !LITERAL_HOST.matcher(server).matches();
      options.put(
          "aws_endpoint",
          (secure ? "https://" : "http://") + (bucketInHost ? host + "." : "") + server);
      options.put("aws_virtual_hosted_style_request", String.valueOf(bucketInHost));
      if (!secure) {
        options.put("aws_allow_http", "true");
      }
    }

    /** An index holds the column's values, so it is never written less protected than asked. */
    private void s3Encryption(String algorithm) {
      String method = S3_ENCRYPTION.get(algorithm.toUpperCase(Locale.ROOT));
      if (method == null) {
        throw new InvalidInputException(
            "Lance cannot write with fs.s3a.encryption.algorithm=" + algorithm);
      }
      options.put("aws_server_side_encryption", method);
      String option = method.equals("sse-c") ? "aws_sse_customer_key_base64" : "aws_sse_kms_key_id";
      copySecret("server-side-encryption.key", option);
      copySecret("encryption.key", option);
    }

    void gcs() {
      names = key -> List.of("fs.gs." + key, "google.cloud." + key);
      if (get("auth.type").orElse("").equals("UNAUTHENTICATED")) {
        options.put("google_skip_signature", "true");
      } else if (get("auth.service.account.json.keyfile").isPresent()) {
        copy("auth.service.account.json.keyfile", "google_service_account");
      } else {
        secret("auth.service.account.private.key").ifPresent(this::gcsAccount);
      }
      get("storage.root.url")
          .ifPresent(url -> options.put("google_base_url", url.replaceFirst("/+$", "")));
    }

    private void gcsAccount(String privateKey) {
      options.put(
          "google_service_account_key",
          JsonWriter.string()
              .object()
              .value("private_key", privateKey.replace("\\n", "\n"))
              .value("private_key_id", secret("auth.service.account.private.key.id").orElse(""))
              .value("client_email", secret("auth.service.account.email").orElse(""))
              .end()
              .done());
    }

    void azure() {
      names = key -> List.of("fs.azure." + key + "." + host, "fs.azure." + key);
      switch (get("account.auth.type").orElse("SharedKey").toLowerCase(Locale.ROOT)) {
        case "sharedkey":
          copySecret("account.key", "azure_storage_account_key");
          break;
        case "sas":
          copySecret("sas.fixed.token", "azure_storage_sas_key");
          break;
        default:
          copySecret("account.oauth2.client.id", "azure_storage_client_id");
          copySecret("account.oauth2.client.secret", "azure_storage_client_secret");
          copySecret("account.oauth2.msi.tenant", "azure_storage_tenant_id");
          copy("account.oauth2.token.file", "azure_federated_token_file");
          secret("account.oauth2.client.endpoint")
              .map(AZURE_AUTHORITY::matcher)
              .filter(Matcher::matches)
              .ifPresent(
                  endpoint -> {
                    options.put("azure_storage_authority_host", endpoint.group(1));
                    options.put("azure_storage_tenant_id", endpoint.group(2));
                  });
      }
    }

    private void copy(String key, String option) {
      get(key).ifPresent(value -> options.put(option, value));
    }

    private void copySecret(String key, String option) {
      secret(key).ifPresent(value -> options.put(option, value));
    }

    private boolean flag(String key, boolean otherwise) {
      return get(key).map(Boolean::parseBoolean).orElse(otherwise);
    }

    private Optional<String> get(String key) {
      return first(key, name -> hadoop.get(name, ""));
    }

    /** Looks in Hadoop's key stores first, as the connectors do. */
    private Optional<String> secret(String key) {
      return first(key, this::password);
    }

    private Optional<String> first(String key, Function<String, String> read) {
      return names.apply(key).stream()
          .map(read)
          .map(String::trim)
          .filter(value -> !value.isEmpty())
          .findFirst();
    }

    private String password(String name) {
      try {
        char[] password = hadoop.getPassword(name);
        return password == null ? "" : new String(password);
      } catch (IOException e) {
        Throwable reason = e.getCause() == null ? e : e.getCause();
        throw new StorageException("cannot read " + name + " from Hadoop's key stores: " + reason);
      }
    }
  }
}
