package io.lanceindexer.spark.internal.hadoop;

import static io.lanceindexer.spark.internal.hadoop.Setting.refuse;

import com.grack.nanojson.JsonWriter;
import io.lanceindexer.spark.internal.hadoop.HadoopSettings.Scope;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.regex.Pattern;

/** The settings of the GCS connector, in its releases 2 and 3. */
final class GcsTranslation {
  private static final Pattern AFFIXES = Pattern.compile("^google_|(?<=service_account)_path$");

  private static final String KEY_FILE = "google_service_account";
  private static final String KEY = "google_service_account_key";
  private static final String APPLICATION_CREDENTIALS = "google_application_credentials";
  private static final String ANONYMOUS = "google_skip_signature";
  private static final String REPLACEMENT =
      KEY_FILE + ", " + KEY + " or " + APPLICATION_CREDENTIALS;
  private static final String ENCRYPTION_KEY = "headers.x-goog-encryption-key";

  private final Scope gcs;
  private final StorageOptions options;

  GcsTranslation(HadoopSettings hadoop, Map<String, String> given) {
    this.gcs = hadoop.scope(List.of(), List.of("fs.gs.*", "google.cloud.*"));
    this.options = new StorageOptions(given, AFFIXES);
  }

  Map<String, String> translate() {
    if (!options.anyGiven(KEY_FILE, KEY, APPLICATION_CREDENTIALS, "storage_token", "bearer_token")
        && !options.enabled(ANONYMOUS)) {
      refuseExtensions();
      credentials();
    }
    if (!options.anyGiven(ENCRYPTION_KEY)) {
      refuse(
          gcs.secret("encryption.key", "encryption.key.hash", "encryption.algorithm"),
          "Lance has no customer-supplied keys on GCS",
          ENCRYPTION_KEY + " and the headers that go with it");
    }
    gcs.startingWith("storage.http.headers.")
        .forEach((header, setting) -> options.add("headers." + header, setting.value()));
    gcs.get("storage.root.url")
        .ifPresent(url -> options.add("google_base_url", url.value().replaceFirst("/+$", "")));
    return options.toMap();
  }

  private void refuseExtensions() {
    refuse(
        gcs.startingWith("auth.impersonation.service.account").values().stream().findFirst(),
        "Lance does not impersonate a service account",
        REPLACEMENT);
    refuse(gcs.get("delegation.token.binding"), "Lance takes no delegation tokens", REPLACEMENT);
    refuse(
        gcs.get(
            "auth.access.token.provider",
            "auth.access.token.provider.impl",
            "authorization.handler.impl"),
        "Lance cannot run a class written in Java",
        REPLACEMENT);
    refuse(gcs.get("config.override.file"), "that file's settings are not read", REPLACEMENT);
  }

  private void credentials() {
    Optional<Setting> type = gcs.get("auth.type");
    // Release 2 has no type, and Hadoop's defaults say COMPUTE_ENGINE to it too.
    switch (type.map(Setting::value).orElse("COMPUTE_ENGINE").toUpperCase(Locale.ROOT)) {
      case "COMPUTE_ENGINE":
        untypedCredentials();
        break;
      case "APPLICATION_DEFAULT":
        break;
      case "UNAUTHENTICATED":
        options.add(ANONYMOUS, "true");
        break;
      case "SERVICE_ACCOUNT_JSON_KEYFILE":
        addRequired(KEY_FILE, "auth.service.account.json.keyfile", type);
        break;
      case "WORKLOAD_IDENTITY_FEDERATION_CREDENTIAL_CONFIG_FILE":
        addRequired(
            APPLICATION_CREDENTIALS,
            "auth.workload.identity.federation.credential.config.file",
            type);
        break;
      default:
        refuse(type, "Lance has no such kind of credentials", REPLACEMENT);
    }
  }

  private void addRequired(String option, String key, Optional<Setting> type) {
    if (gcs.get(key).isEmpty()) {
      refuse(type, "it needs fs.gs." + key, REPLACEMENT);
    }
    options.add(option, gcs.get(key));
  }

  private void untypedCredentials() {
    Optional<Setting> noAccount = gcs.get("auth.service.account.enable").filter(s -> s.is("false"));
    Optional<Setting> keyFile = gcs.get("auth.service.account.json.keyfile");
    Optional<Setting> privateKey = gcs.secret("auth.service.account.private.key");
    if (noAccount.isPresent()) {
      if (gcs.enabled("auth.null.enable").isEmpty()) {
        refuse(noAccount, "Lance cannot sign in as a user", REPLACEMENT);
      }
      options.add(ANONYMOUS, "true");
    } else if (keyFile.isPresent()) {
      options.add(KEY_FILE, keyFile);
    } else if (privateKey.isPresent()) {
      options.add(
          KEY,
          JsonWriter.string()
              .object()
              .value("private_key", privateKey.get().value().replace("\\n", "\n"))
              .value("private_key_id", secret("auth.service.account.private.key.id"))
              .value("client_email", secret("auth.service.account.email"))
              .end()
              .done());
    } else {
      refuse(gcs.get("auth.service.account.keyfile"), "Lance reads no P12 file", REPLACEMENT);
    }
  }

  private String secret(String key) {
    return gcs.secret(key).map(Setting::value).orElse("");
  }
}
