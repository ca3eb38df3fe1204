package io.lanceindexer.flink.internal.storage;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Namespace;
import io.lanceindexer.TableSettings;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Nothing here opens a table. */
class FileSystemSettingsTest {
  private static final String S3 = "s3://b/t";
  private static final String GCS = "gs://b/t";
  private static final String AZURE = "abfss://c@acc.dfs.core.windows.net/t";
  private static final String KEYS = "s3.access-key=id s3.secret-key=hush";
  private static final String OAUTH =
      "fs.azure.account.auth.type=OAuth fs.azure.account.oauth.provider.type=o.a.";

  private static Map<String, String> pairs(String text) {
    Map<String, String> pairs = new HashMap<>();
    for (String pair : text == null ? new String[0] : text.split(" ")) {
      pairs.put(pair.split("=", 2)[0], pair.split("=", 2)[1]);
    }
    return pairs;
  }

  private static TableSettings apply(String uri, String flink, String given) {
    return FileSystemSettings.apply(
        TableSettings.of(uri).storageOptions(pairs(given)), Configuration.fromMap(pairs(flink)));
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "/local/t | " + KEYS + " | |",
        S3 + "| s3.entropy.key=e s3.upload.min.part.size=9 gs.auth.type=X | |",
        S3 + "|" + KEYS + "| | aws_access_key_id=id aws_secret_access_key=hush",
        "s3a://b/t | fs.s3a.access.key=id fs.s3a.secret.key=hush fs.s3a.session.token=t"
            + "| | aws_access_key_id=id aws_secret_access_key=hush aws_session_token=t",
        S3
            + "|"
            + KEYS
            + " s3.bucket.b.access-key=own s3.bucket.other.secret-key=x"
            + "| | aws_access_key_id=own aws_secret_access_key=hush",
        S3 + "|" + KEYS + " s3.endpoint=other | ACCESS_KEY_ID=mine |",
        S3 + "| s3.assume-role.arn=r | aws_provider_scheme=irsa |",
        S3
            + "|"
            + KEYS
            + " s3.aws.credentials.provider=c.a.WebIdentityTokenCredentialsProvider"
            + "| | aws_provider_scheme=irsa",
        S3
            + "| s3.aws.credentials.provider="
            + "o.a.SimpleAWSCredentialsProvider,o.a.AnonymousAWSCredentialsProvider"
            + "| | aws_skip_signature=true",
        S3
            + "| s3.endpoint=http://127.0.0.1:9/ s3.region=r | | aws_endpoint=http://127.0.0.1:9"
            + " aws_allow_http=true aws_virtual_hosted_style_request=false aws_region=r",
        S3
            + "| s3.endpoint=s3.eu-west-1.amazonaws.com | | aws_region=eu-west-1"
            + " aws_endpoint=https://b.s3.eu-west-1.amazonaws.com"
            + " aws_virtual_hosted_style_request=true",
        S3 + "| s3.endpoint=other | endpoint_url=mine |",
        S3 + "| presto.s3.sse.enabled=true | | aws_server_side_encryption=AES256",
        S3 + "| s3.sse.type=none s3.acl.default=Private | |",
        S3
            + "| s3.sse.type=sse-kms s3.sse.kms.key-id=k | aws_access_key_id=mine"
            + "| aws_server_side_encryption=aws:kms aws_sse_kms_key_id=k",
        S3
            + "| s3.encryption.algorithm=AES256 s3.encryption.key=general"
            + " s3.bucket.b.server-side-encryption-algorithm=SSE-C"
            + " s3.bucket.b.server-side-encryption.key=own"
            + "| | aws_server_side_encryption=sse-c aws_sse_customer_key_base64=own",
        S3 + "| s3.encryption.algorithm=CSE-KMS | server_side_encryption=AES256 |",
        S3 + "| s3.acl.default=PublicRead s3.bucket.b.acl.default=private | |",
        GCS + "| gs.auth.service.account.json.keyfile=/k | | google_service_account=/k",
        GCS + "| gs.auth.type=UNAUTHENTICATED | | google_skip_signature=true",
        GCS + "| gs.auth.impersonation.service.account=a | service_account=/k |",
        AZURE
            + "| fs.azure.account.key.acc.blob.core.windows.net=hush"
            + " fs.azure.account.key.other.dfs.core.windows.net=x"
            + "| | azure_storage_account_key=hush",
        "az://my-c/t | fs.azure.sas.my-c.acc.blob.core.windows.net=sas | account_name=acc"
            + "| azure_storage_sas_key=sas",
        AZURE
            + "|"
            + OAUTH
            + "ClientCredsTokenProvider fs.azure.account.oauth2.client.id=id"
            + " fs.azure.account.oauth2.client.secret=hush"
            + " fs.azure.account.oauth2.client.endpoint=https://login/tenant/oauth2/token"
            + "| | azure_storage_client_id=id azure_storage_client_secret=hush"
            + " azure_storage_authority_host=https://login azure_storage_tenant_id=tenant",
        AZURE + "| fs.azure.account.auth.type=Custom | sas_token=mine |",
      })
  void settingsAreAddedUnlessStorageOptionsReplaceThem(
      String uri, String flink, String given, String added) {
    Map<String, String> expected = pairs(given);
    expected.putAll(pairs(added));

    TableSettings applied = apply(uri, flink, given);

    assertThat(applied.storageOptions()).isEqualTo(expected);
    FileSystemSettings.requireApplied(applied, Configuration.fromMap(pairs(flink)));
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        S3 + "| s3.assume-role.arn=hush " + KEYS,
        S3 + "| fs.s3a.assumed.role.arn=hush",
        S3 + "| presto.s3.iam-role=hush",
        S3 + "| s3.aws.credentials.provider=o.a.AssumedRoleCredentialProvider " + KEYS,
        S3 + "| s3.bucket.b.aws.credentials.provider=com.hush.Vault",
        S3 + "| s3.security.credential.provider.path=jceks://file/hush",
        S3 + "| s3.secret-key=hush",
        S3 + "| s3.encryption.algorithm=CSE-KMS",
        S3 + "| presto.s3.kms-key-id=hush",
        S3 + "| s3.encryption-materials-provider=hush",
        S3 + "| s3.sse.kms.encryption-context.team=hush s3.sse.type=sse-kms",
        S3 + "| s3.acl.default=BucketOwnerFullControl",
        GCS + "| gs.auth.impersonation.service.account=hush",
        GCS + "| gs.auth.service.account.private.key=hush",
        GCS + "| gs.auth.type=USER_CREDENTIALS",
        GCS + "| gs.encryption.key=hush",
        AZURE + "| fs.azure.account.keyprovider.acc.blob.core.windows.net=hush",
        AZURE + "| fs.azure.account.auth.type=SAS",
        AZURE + "| fs.azure.account.oauth.provider.type=hush fs.azure.account.auth.type=OAuth",
        AZURE + "| fs.azure.encryption.encoded.client-provided-key=hush",
      })
  void whatLanceCannotFollowIsRefusedByNameAndWithoutItsValue(String uri, String flink) {
    assertThatThrownBy(() -> apply(uri, flink, null))
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContaining("setting " + flink.split("=")[0] + " ")
        .hasMessageNotContaining("hush");
  }

  @Test
  void aDirectoryNamespaceFollowsTheSettingsOfItsRootUnlessItHasAnIdentityOfItsOwn() {
    Configuration flink = Configuration.fromMap(pairs(KEYS));
    Namespace plain = Namespace.of("dir", Map.of("root", "s3://bucket/lake"));
    Namespace own = plain.storageOptions(Map.of("aws_session_token", "own"));

    assertThat(FileSystemSettings.apply(plain, flink).options())
        .containsKey("storage.aws_access_key_id");
    assertThat(FileSystemSettings.apply(TableSettings.of(plain, "db.docs"), flink).storageOptions())
        .containsKey("aws_access_key_id");
    assertThat(FileSystemSettings.apply(TableSettings.of(own, "db.docs"), flink).storageOptions())
        .doesNotContainKey("aws_access_key_id");
  }

  @Test
  void aTaskManagerWithAnIdentityOrEncryptionThatTheClientLacksIsRefused() {
    Configuration taskManager = Configuration.fromMap(pairs(KEYS + " s3.sse.type=sse-s3"));

    assertThatThrownBy(() -> FileSystemSettings.requireApplied(apply(S3, null, null), taskManager))
        .hasMessageContainingAll("aws_access_key_id", "aws_server_side_encryption")
        .hasMessageNotContaining("hush");
  }
}
