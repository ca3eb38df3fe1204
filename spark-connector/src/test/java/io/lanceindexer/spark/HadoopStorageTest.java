package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.spark.internal.hadoop.HadoopStorage;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.alias.CredentialProvider;
import org.apache.hadoop.security.alias.CredentialProviderFactory;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The expected names are those that the object_store crate documents. No store is contacted. */
class HadoopStorageTest {
  private static final String ABFS = "abfss://data@mine.dfs.core.windows.net/t.lance";

  private static Map<String, String> map(String... settings) {
    return Arrays.stream(settings)
        .map(setting -> setting.split("=", 2))
        .collect(Collectors.toMap(pair -> pair[0], pair -> pair[1]));
  }

  private static Configuration hadoop(String... settings) {
    Configuration hadoop = new Configuration(false);
    map(settings).forEach(hadoop::set);
    return hadoop;
  }

  private static Map<String, String> options(String table, String... settings) {
    return new HadoopStorage(table, () -> hadoop(settings)).complete(Map.of());
  }

  @Test
  void aBucketsOwnSettingsWin() {
    assertThat(
            options(
                "s3a://logs/t.lance",
                "fs.s3a.access.key=id",
                "fs.s3a.secret.key=general",
                "fs.s3a.bucket.logs.secret.key=own",
                "fs.s3a.bucket.other.session.token=foreign",
                "fs.s3a.endpoint=s3.amazonaws.com",
                "fs.s3a.endpoint.region=eu-west-1",
                "fs.azure.account.key=foreign"))
        .isEqualTo(
            map("aws_access_key_id=id", "aws_secret_access_key=own", "aws_region=eu-west-1"));
  }

  @Test
  void addressesAnEndpointAsHadoopDoes() {
    assertThat(options("s3://logs/t", "fs.s3a.endpoint=store.example"))
        .isEqualTo(
            map(
                "aws_endpoint=https://logs.store.example",
                "aws_virtual_hosted_style_request=true"));
    assertThat(
            options(
                "s3://logs/t", "fs.s3a.endpoint=store.example", "fs.s3a.path.style.access=true"))
        .containsEntry("aws_endpoint", "https://store.example");
    assertThat(
            options(
                "s3://logs/t",
                "fs.s3a.endpoint=127.0.0.1:9000/",
                "fs.s3a.connection.ssl.enabled=false"))
        .containsAllEntriesOf(map("aws_endpoint=http://127.0.0.1:9000", "aws_allow_http=true"));
  }

  @Test
  void givenOptionsWinUnderAnyNameAndNeverMixWithHadoopsCredentials() {
    Configuration hadoop =
        hadoop(
            "fs.s3a.access.key=a",
            "fs.s3a.secret.key=b",
            "fs.s3a.session.token=c",
            "fs.s3a.endpoint=store.example",
            "fs.s3a.endpoint.region=eu-west-1");
    Map<String, String> given =
        map("ACCESS_KEY_ID=x", "secret_access_key=y", "endpoint_url=https://mine.example");
    HadoopStorage storage = new HadoopStorage("s3://logs/t", () -> hadoop);
    assertThat(storage.complete(given))
        .containsAllEntriesOf(given)
        .containsKey("aws_region")
        .hasSize(4);
    assertThat(storage.complete(map("client_max_retries=1"))).containsKey("aws_session_token");
  }

  @Test
  void keepsEncryptionOrRefuses() {
    assertThat(
            options(
                "s3://logs/t", "fs.s3a.encryption.algorithm=SSE-KMS", "fs.s3a.encryption.key=k"))
        .isEqualTo(map("aws_server_side_encryption=aws:kms", "aws_sse_kms_key_id=k"));
    assertThatThrownBy(() -> options("s3://logs/t", "fs.s3a.encryption.algorithm=CSE-KMS"))
        .hasMessageContaining("CSE-KMS");
  }

  @Test
  void readsARotatedKeyFromTheKeyStore(@TempDir Path folder) throws IOException {
    Path file = folder.resolve("keys.jceks");
    Configuration hadoop =
        hadoop("hadoop.security.credential.provider.path=localjceks://file" + file);
    HadoopStorage storage = new HadoopStorage("s3a://logs/t", () -> hadoop);
    for (String secret : new String[] {"first", "second"}) {
      Files.deleteIfExists(file);
      CredentialProvider keys = CredentialProviderFactory.getProviders(hadoop).get(0);
      keys.createCredentialEntry("fs.s3a.secret.key", secret.toCharArray());
      keys.flush();
      assertThat(storage.complete(Map.of())).isEqualTo(map("aws_secret_access_key=" + secret));
    }
  }

  @Test
  void translatesGoogleAccounts() {
    assertThat(options("gs://logs/t", "google.cloud.auth.service.account.json.keyfile=/k.json"))
        .isEqualTo(map("google_service_account=/k.json"));
    assertThat(
            options(
                "gs://logs/t",
                "fs.gs.auth.service.account.private.key=a\\nb",
                "fs.gs.auth.service.account.private.key.id=1",
                "fs.gs.auth.service.account.email=m"))
        .containsValue(
            "{\"private_key\":\"a\\nb\",\"private_key_id\":\"1\",\"client_email\":\"m\"}");
  }

  @Test
  void translatesTheAzureAccountOfTheTable() {
    assertThat(
            options(
                ABFS,
                "fs.azure.account.key.mine.dfs.core.windows.net=k",
                "fs.azure.account.key.other.dfs.core.windows.net=foreign"))
        .isEqualTo(map("azure_storage_account_key=k"));
    assertThat(options(ABFS, "fs.azure.account.auth.type=SAS", "fs.azure.sas.fixed.token=s"))
        .isEqualTo(map("azure_storage_sas_key=s"));
    assertThat(
            options(
                ABFS,
                "fs.azure.account.auth.type=OAuth",
                "fs.azure.account.oauth2.client.id=i",
                "fs.azure.account.oauth2.client.secret=s",
                "fs.azure.account.oauth2.client.endpoint=https://login.example/tenant/oauth2/token"))
        .isEqualTo(
            map(
                "azure_storage_client_id=i",
                "azure_storage_client_secret=s",
                "azure_storage_authority_host=https://login.example",
                "azure_storage_tenant_id=tenant"));
  }

  @Test
  void aLocalTableGetsNoCredentials() {
    assertThat(options("/data/t.lance", "fs.s3a.secret.key=s")).isEmpty();
  }
}
