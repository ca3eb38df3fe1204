package io.lanceindexer.spark.internal.hadoop;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class GcsSettingsTest extends HadoopTestBase {
  GcsSettingsTest() {
    super("gs://logs/t.lance");
  }

  @ParameterizedTest
  @CsvSource({
    "'', ''",
    "google.cloud.auth.service.account.json.keyfile=/k, google_service_account=/k",
    "fs.gs.auth.type=SERVICE_ACCOUNT_JSON_KEYFILE fs.gs.auth.service.account.json.keyfile=/k,"
        + " google_service_account=/k",
    "fs.gs.auth.type=APPLICATION_DEFAULT fs.gs.auth.service.account.json.keyfile=/k, ''",
    "fs.gs.auth.type=WORKLOAD_IDENTITY_FEDERATION_CREDENTIAL_CONFIG_FILE"
        + " fs.gs.auth.workload.identity.federation.credential.config.file=/w,"
        + " google_application_credentials=/w",
    "fs.gs.auth.type=UNAUTHENTICATED, google_skip_signature=true",
    "fs.gs.auth.service.account.enable=false fs.gs.auth.null.enable=true,"
        + " google_skip_signature=true",
    "fs.gs.storage.http.headers.x-goog-acl=private, headers.x-goog-acl=private"
  })
  void translates(String settings, String expected) {
    assertThat(options(settings)).isEqualTo(map(expected));
  }

  @Test
  void makesAKeyFileOfAnAccountsParts() {
    assertThat(
            options(
                "fs.gs.auth.service.account.private.key=a\\nb",
                "fs.gs.auth.service.account.private.key.id=1",
                "fs.gs.auth.service.account.email=m"))
        .containsValue(
            "{\"private_key\":\"a\\nb\",\"private_key_id\":\"1\",\"client_email\":\"m\"}");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "fs.gs.auth.impersonation.service.account=a fs.gs.auth.service.account.json.keyfile=/k",
        "fs.gs.auth.impersonation.service.account.for.user.ann=a",
        "google.cloud.auth.impersonation.service.account.for.group.staff=a",
        "fs.gs.auth.type=USER_CREDENTIALS fs.gs.auth.refresh.token=hush",
        "fs.gs.auth.type=ACCESS_TOKEN_PROVIDER",
        "fs.gs.auth.type=SERVICE_ACCOUNT_JSON_KEYFILE",
        "fs.gs.auth.access.token.provider.impl=com.acme.Vault",
        "fs.gs.auth.service.account.enable=false",
        "fs.gs.auth.service.account.keyfile=/k.p12",
        "fs.gs.delegation.token.binding=com.acme.Binding"
      })
  void refusesAnIdentityThatLanceCannotTakeUnlessOptionsReplaceIt(String settings) {
    given = map("aws_access_key_id=another aws_secret_access_key=stores");
    assertRefused(settings);
    given = map("service_account_path=/mine");
    assertThat(options(settings)).isEqualTo(given);
  }

  @Test
  void refusesACustomerSuppliedKeyUnlessOptionsReplaceIt() {
    given = map("google_service_account=/mine");
    assertRefused("fs.gs.encryption.key=hush fs.gs.encryption.algorithm=AES256");
    given = map("headers.x-goog-encryption-key=k");
    assertThat(options("fs.gs.encryption.key=hush")).isEqualTo(given);
  }
}
