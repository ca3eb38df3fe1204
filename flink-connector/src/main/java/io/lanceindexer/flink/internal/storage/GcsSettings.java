package io.lanceindexer.flink.internal.storage;

import java.util.Map;

/** The settings of Flink's Google Cloud Storage plugin. */
final class GcsSettings {
  private static final String KEY_FILE = "auth.service.account.json.keyfile";
  private static final String GIVE_IDENTITY =
      "replace it with the storage option google_service_account or google_service_account_key";

  private final Translation settings;

  GcsSettings(Translation settings) {
    this.settings = settings;
  }

  void translate(Map<String, String> flink) {
    Translation.under(flink, "flink.hadoop.google.cloud.", "flink.hadoop.fs.gs.", "fs.gs.", "gs.")
        .forEach((key, setting) -> settings.add(key, setting, false));
    if (!settings.givesIdentity()) {
      identity();
      settings
          .get("storage.root.url")
          .ifPresent(url -> settings.put("google_base_url", url.replaceFirst("/+$", "")));
    }
    if (!settings.givesEncryption()) {
      settings.refuseAny(
          "encryption\\..*", "replace it with the storage options headers.x-goog-encryption-*");
    }
  }

  private void identity() {
    // Impersonation, a user's own tokens, a token provider, and keys in other forms.
    settings.refuseAny(
        "auth\\.(?!type$|null\\.enable$|service\\.account\\.(enable|json\\.keyfile)$).*",
        GIVE_IDENTITY);
    String unset = settings.flag(false, "auth.null.enable") ? "UNAUTHENTICATED" : "";
    switch (settings.get("auth.type").orElse(unset)) {
      case "":
      case "SERVICE_ACCOUNT_JSON_KEYFILE":
        settings.copy("google_service_account", KEY_FILE);
        break;
      case "UNAUTHENTICATED":
        settings.put("google_skip_signature", "true");
        break;
      case "APPLICATION_DEFAULT":
      case "COMPUTE_ENGINE":
        break;
      default:
        throw settings.refusal(GIVE_IDENTITY, "auth.type");
    }
  }
}
