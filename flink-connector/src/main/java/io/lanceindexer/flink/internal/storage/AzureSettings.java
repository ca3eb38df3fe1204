package io.lanceindexer.flink.internal.storage;

import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** The settings of Flink's Azure plugin, for both ABFS and WASB. */
final class AzureSettings {
  private static final Pattern OF_ACCOUNT = Pattern.compile("(.+)\\.([^.]+)\\.(?:dfs|blob)\\..+");
  private static final Pattern AUTHORITY = Pattern.compile("(https?://[^/]+)/([^/]+).*");
  private static final String TOKEN_PROVIDER = "account.oauth.provider.type";
  private static final String GIVE_IDENTITY =
      "replace it with storage options that say who calls, such as azure_storage_account_key,"
          + " azure_storage_sas_key or azure_storage_client_id";

  private final Translation settings;
  private final String container;
  private final String account;

  /** For {@code abfss://user@host}, or for {@code az://host}, whose host is the container. */
  AzureSettings(Translation settings, @Nullable String user, String host) {
    this.settings = settings;
    container = user != null ? user : host;
    account =
        user != null
            ? host.split("\\.", 2)[0]
            : settings
                .given("account_name")
                .orElse(System.getenv().getOrDefault("AZURE_STORAGE_ACCOUNT_NAME", ""));
  }

  void translate(Map<String, String> flink) {
    Translation.under(flink, "flink.hadoop.fs.azure.", "azure.", "fs.azure.")
        .forEach(
            (key, setting) -> {
              Matcher ofAccount = OF_ACCOUNT.matcher(key);
              if (!ofAccount.matches()) {
                settings.add(key, setting, false);
              } else if (ofAccount.group(2).equals(account)) {
                settings.add(ofAccount.group(1), setting, true);
              }
            });
    if (!settings.givesIdentity()) {
      identity();
    }
    if (!settings.givesEncryption()) {
      settings.refuseAny(
          ".*encryption.*", "replace it with the storage options headers.x-ms-encryption-*");
    }
  }

  private void identity() {
    switch (settings.get("account.auth.type").orElse("SharedKey").toLowerCase(Locale.ROOT)) {
      case "sharedkey":
        settings.refuseAny("account\\.keyprovider", GIVE_IDENTITY);
        String containerToken = "sas." + container.replace('-', '.');
        if (settings.get(containerToken).isPresent()) {
          settings.copy("azure_storage_sas_key", containerToken);
        } else {
          settings.copy("azure_storage_account_key", "account.key");
        }
        break;
      case "sas":
        settings.refuseAny("sas\\.token\\.provider\\.type", GIVE_IDENTITY);
        require("azure_storage_sas_key", "sas.fixed.token");
        break;
      case "oauth":
        oauth();
        break;
      default:
        throw settings.refusal(GIVE_IDENTITY, "account.auth.type");
    }
  }

  private void oauth() {
    String provider = settings.get(TOKEN_PROVIDER).orElse("");
    settings.copy("azure_storage_client_id", "account.oauth2.client.id");
    if (provider.endsWith(".ClientCredsTokenProvider")) {
      require("azure_storage_client_secret", "account.oauth2.client.secret");
      String endpoint = "account.oauth2.client.endpoint";
      Matcher authority = AUTHORITY.matcher(settings.get(endpoint).orElse(""));
      if (!authority.matches()) {
        throw settings.refusal(GIVE_IDENTITY, endpoint, TOKEN_PROVIDER);
      }
      settings.put("azure_storage_authority_host", authority.group(1));
      settings.put("azure_storage_tenant_id", authority.group(2));
    } else if (provider.endsWith(".WorkloadIdentityTokenProvider")) {
      require("azure_storage_tenant_id", "account.oauth2.msi.tenant");
      settings.copy("azure_federated_token_file", "account.oauth2.token.file");
    } else if (provider.endsWith(".MsiTokenProvider")) {
      settings.copy("azure_msi_endpoint", "account.oauth2.msi.endpoint");
    } else {
      throw settings.refusal(GIVE_IDENTITY, TOKEN_PROVIDER, "account.auth.type");
    }
  }

  /** Without the option, Lance would fall back on the machine's identity. */
  private void require(String option, String key) {
    if (settings.get(key).isEmpty()) {
      String remedy = "set fs.azure." + key + ", or " + GIVE_IDENTITY;
      throw settings.refusal(remedy, "account.auth.type");
    }
    settings.copy(option, key);
  }
}
