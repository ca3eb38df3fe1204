package io.lanceindexer.spark.internal.hadoop;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class AbfsSettingsTest extends HadoopTestBase {
  private static final String HOST = ".mine.dfs.core.windows.net";
  private static final String OAUTH = "fs.azure.account.auth.type=OAuth ";
  private static final String PROVIDER =
      "fs.azure.account.oauth.provider.type=org.apache.hadoop.fs.azurebfs.oauth2.";

  AbfsSettingsTest() {
    super("abfss://data@mine.dfs.core.windows.net/t.lance");
  }

  @ParameterizedTest
  @CsvSource({
    "'', ''",
    "fs.azure.account.key"
        + HOST
        + "=k fs.azure.account.key.other.dfs.core.windows.net=foreign,"
        + " azure_storage_account_key=k",
    "fs.azure.account.auth.type=SAS fs.azure.sas.fixed.token=s, azure_storage_sas_key=s",
    OAUTH
        + "fs.azure.account.oauth2.client.id=i fs.azure.account.oauth2.client.secret=s"
        + " fs.azure.account.oauth2.client.endpoint=https://login.example/tenant/oauth2/token,"
        + " azure_credential_type=client_secret azure_storage_client_id=i"
        + " azure_storage_client_secret=s azure_storage_authority_host=https://login.example"
        + " azure_storage_tenant_id=tenant",
    OAUTH
        + PROVIDER
        + "MsiTokenProvider fs.azure.account.oauth2.client.id=i"
        + " fs.azure.account.oauth2.client.secret=unused,"
        + " azure_credential_type=managed_identity azure_storage_client_id=i",
    OAUTH
        + PROVIDER
        + "WorkloadIdentityTokenProvider fs.azure.account.oauth2.client.id=i"
        + " fs.azure.account.oauth2.msi.tenant=t fs.azure.account.oauth2.token.file=/f,"
        + " azure_credential_type=workload_identity azure_storage_client_id=i"
        + " azure_storage_tenant_id=t azure_federated_token_file=/f",
    "fs.azure.encryption.encoded.client-provided-key"
        + HOST
        + "=a2V5, azure_storage_encryption_key=a2V5",
    "fs.azure.client-provided-encryption-key" + HOST + "=key, azure_storage_encryption_key=a2V5"
  })
  void translates(String settings, String expected) {
    assertThat(options(settings)).isEqualTo(map(expected));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "fs.azure.account.auth.type" + HOST + "=Custom",
        "fs.azure.account.auth.type=SAS",
        "fs.azure.sas.token.provider.type=com.acme.Sas fs.azure.account.auth.type=SAS"
            + " fs.azure.sas.fixed.token=hush",
        "fs.azure.account.keyprovider=org.apache.hadoop.fs.azurebfs.services.ShellDecryptionKeyProvider"
            + " fs.azure.account.key=hush",
        PROVIDER + "UserPasswordTokenProvider " + OAUTH,
        PROVIDER + "RefreshTokenBasedTokenProvider " + OAUTH,
        "fs.azure.account.oauth2.refresh.token=hush " + OAUTH,
        OAUTH + PROVIDER + "ClientCredsTokenProvider",
        "fs.azure.enable.delegation.token=true"
      })
  void refusesAnIdentityThatLanceCannotTakeUnlessOptionsReplaceIt(String settings) {
    given = map("aws_access_key_id=another aws_secret_access_key=stores");
    assertRefused(settings);
    given = map("azure_storage_sas_token=mine");
    assertThat(options(settings)).isEqualTo(given);
  }

  @Test
  void refusesAKeyForEachFileUnlessOptionsReplaceIt() {
    String setting = "fs.azure.encryption.context.provider.type" + HOST + "=com.acme.Keys";
    given = map("account_key=mine");
    assertRefused(setting);
    given = map("encryption_key=mine");
    assertThat(options(setting)).isEqualTo(given);
  }
}
