package io.lanceindexer.spark.internal.hadoop;

import static io.lanceindexer.spark.internal.hadoop.Setting.refuse;

import io.lanceindexer.spark.internal.hadoop.HadoopSettings.Scope;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The settings of ABFS, Hadoop's connector for Azure. */
final class AbfsTranslation {
  private static final Pattern AFFIXES = Pattern.compile("^azure_(storage_)?");
  private static final Pattern TOKEN_ENDPOINT = Pattern.compile("(https?://[^/]+)/([^/]+)/.*");
  private static final String PACKAGE = "org.apache.hadoop.fs.azurebfs.";
  private static final String DEFAULT_TOKEN_FILE =
      "/var/run/secrets/azure/tokens/azure-identity-token";

  private static final String ACCOUNT_KEY = "azure_storage_account_key";
  private static final String SAS = "azure_storage_sas_key";
  private static final String CLIENT_ID = "azure_storage_client_id";
  private static final String CLIENT_SECRET = "azure_storage_client_secret";
  private static final String TENANT = "azure_storage_tenant_id";
  private static final String AUTHORITY = "azure_storage_authority_host";
  private static final String TOKEN_FILE = "azure_federated_token_file";
  private static final String ENCRYPTION_KEY = "azure_storage_encryption_key";

  /** Without it, credentials of another type in the environment may win. */
  private static final String TYPE = "azure_credential_type";

  private static final String REPLACEMENT =
      ACCOUNT_KEY + ", " + SAS + ", or " + CLIENT_ID + " with its tenant and secret";

  private final Scope abfs;
  private final StorageOptions options;

  AbfsTranslation(HadoopSettings hadoop, String container, String host, Map<String, String> given) {
    this.abfs =
        hadoop.scope(
            List.of("fs.azure.*." + container + "." + host, "fs.azure.*." + host),
            List.of("fs.azure.*"));
    this.options = new StorageOptions(given, AFFIXES);
  }

  Map<String, String> translate() {
    if (!credentialsGiven()) {
      credentials();
    }
    if (!options.anyGiven(ENCRYPTION_KEY)) {
      encryption();
    }
    return options.toMap();
  }

  private boolean credentialsGiven() {
    return options.anyGiven(ACCOUNT_KEY, "access_key", "master_key", SAS, "sas_token")
        || options.anyGiven("token", "bearer_token", "fabric_session_token", TYPE)
        || options.anyGiven(CLIENT_ID, CLIENT_SECRET, TOKEN_FILE, "object_id", "msi_resource_id")
        || options.enabled("use_azure_cli")
        || options.enabled("skip_signature");
  }

  private void credentials() {
    refuse(
        abfs.enabled("enable.delegation.token"), "Lance takes no delegation tokens", REPLACEMENT);
    Optional<Setting> type = abfs.get("account.auth.type");
    if (type.isEmpty() || type.get().is("SharedKey")) {
      refuseClass("account.keyprovider", "SimpleKeyProvider");
      options.add(ACCOUNT_KEY, abfs.secret("account.key"));
    } else if (type.get().is("SAS")) {
      refuseClass("sas.token.provider.type", "FixedSASTokenProvider");
      options.add(SAS, required("sas.fixed.token", type.get()).value());
    } else if (type.get().is("OAuth")) {
      oauth(type.get());
    } else {
      refuse(type, "the types that Lance has are SharedKey, SAS and OAuth", REPLACEMENT);
    }
  }

  /** Refuses any class but Hadoop's own of this simple name. */
  private void refuseClass(String key, String stock) {
    Optional<Setting> setting = abfs.get(key);
    String name = setting.map(Setting::value).orElse("");
    if (!name.startsWith("org.apache.hadoop.fs.azure") || !name.endsWith("." + stock)) {
      refuse(setting, "Lance cannot run " + name, REPLACEMENT);
    }
  }

  private void oauth(Setting type) {
    Optional<Setting> provider = abfs.get("account.oauth.provider.type");
    String name = provider.map(Setting::value).orElseGet(this::impliedProvider);
    switch (name) {
      case PACKAGE + "oauth2.ClientCredsTokenProvider":
        Setting endpoint = required("account.oauth2.client.endpoint", type);
        Matcher parts = TOKEN_ENDPOINT.matcher(endpoint.value());
        if (!parts.matches()) {
          throw endpoint.refusal("it is not like https://host/tenant/oauth2/token", REPLACEMENT);
        }
        options.add(TYPE, "client_secret");
        options.add(AUTHORITY, parts.group(1));
        options.add(TENANT, parts.group(2));
        options.add(CLIENT_ID, required("account.oauth2.client.id", type).value());
        options.add(CLIENT_SECRET, required("account.oauth2.client.secret", type).value());
        break;
      case PACKAGE + "oauth2.WorkloadIdentityTokenProvider":
        options.add(TYPE, "workload_identity");
        abfs.secret("account.oauth2.msi.authority")
            .ifPresent(url -> options.add(AUTHORITY, url.value().replaceFirst("/+$", "")));
        options.add(TENANT, required("account.oauth2.msi.tenant", type).value());
        options.add(CLIENT_ID, required("account.oauth2.client.id", type).value());
        options.add(
            TOKEN_FILE,
            abfs.secret("account.oauth2.token.file")
                .map(Setting::value)
                .orElse(DEFAULT_TOKEN_FILE));
        break;
      case PACKAGE + "oauth2.MsiTokenProvider":
        options.add(TYPE, "managed_identity");
        options.add(CLIENT_ID, abfs.secret("account.oauth2.client.id"));
        options.add("azure_msi_endpoint", abfs.secret("account.oauth2.msi.endpoint"));
        break;
      default:
        refuse(provider, "Lance cannot run " + name, REPLACEMENT);
    }
  }

  /** ABFS needs the provider's name, but a cluster without ABFS need not give it. */
  private String impliedProvider() {
    if (abfs.secret("account.oauth2.client.secret").isPresent()) {
      return PACKAGE + "oauth2.ClientCredsTokenProvider";
    }
    refuse(
        abfs.secret("account.oauth2.user.password", "account.oauth2.refresh.token"),
        "Lance cannot sign in as a user",
        REPLACEMENT);
    return abfs.secret("account.oauth2.token.file").isPresent()
        ? PACKAGE + "oauth2.WorkloadIdentityTokenProvider"
        : PACKAGE + "oauth2.MsiTokenProvider";
  }

  private Setting required(String key, Setting type) {
    return abfs.secret(key)
        .orElseThrow(() -> type.refusal("it needs fs.azure." + key, REPLACEMENT));
  }

  private void encryption() {
    refuse(
        abfs.get("encryption.context.provider.type"),
        "Lance has no key for each file",
        ENCRYPTION_KEY);
    // Hadoop 3.3 takes the key's own characters, and later releases take its Base64.
    abfs.secret("client-provided-encryption-key")
        .map(key -> key.value().getBytes(StandardCharsets.UTF_8))
        .ifPresent(key -> options.add(ENCRYPTION_KEY, Base64.getEncoder().encodeToString(key)));
    options.add(ENCRYPTION_KEY, abfs.secret("encryption.encoded.client-provided-key"));
  }
}
