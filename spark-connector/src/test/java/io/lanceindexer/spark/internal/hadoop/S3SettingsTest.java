package io.lanceindexer.spark.internal.hadoop;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.hadoop.security.alias.CredentialProvider;
import org.apache.hadoop.security.alias.CredentialProviderFactory;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class S3SettingsTest extends HadoopTestBase {
  private static final String KEYS = "fs.s3a.access.key=id fs.s3a.secret.key=hush";
  private static final String KEY_OPTIONS = "aws_access_key_id=id aws_secret_access_key=hush";
  private static final String PROVIDER = "fs.s3a.aws.credentials.provider=";
  private static final String S3A = "org.apache.hadoop.fs.s3a.";
  private static final String SDK = "software.amazon.awssdk.auth.credentials.";
  private static final String KMS = "aws_server_side_encryption=aws:kms aws_sse_kms_key_id=";

  @TempDir Path folder;

  S3SettingsTest() {
    super("s3://logs/t.lance");
  }

  /** Writes a key store anew, and returns its URI. */
  private String keyStore(String name, String... entries) throws IOException {
    Files.deleteIfExists(folder.resolve(name));
    String uri = "localjceks://file" + folder.resolve(name);
    CredentialProvider store =
        CredentialProviderFactory.getProviders(
                hadoop("hadoop.security.credential.provider.path=" + uri))
            .get(0);
    for (Map.Entry<String, String> entry : map(entries).entrySet()) {
      store.createCredentialEntry(entry.getKey(), entry.getValue().toCharArray());
    }
    store.flush();
    return uri;
  }

  @Test
  void hadoopsDefaultsLeaveTheUsualChain() {
    environment = map("AWS_PROFILE=p AWS_WEB_IDENTITY_TOKEN_FILE=/token");
    assertThat(options()).isEmpty();
    storage().checkWritable(given);
  }

  @Test
  void aLocalTableTakesAndRefusesNothing() {
    table = "/data/t.lance";
    assertThat(options(KEYS, "fs.s3.cse.enabled=true")).isEmpty();
  }

  @Test
  void aBucketsOwnSettingsWin() {
    assertThat(
            options(
                KEYS,
                "fs.s3a.bucket.logs.secret.key=own",
                "fs.s3a.bucket.other.session.token=foreign",
                "fs.s3a.endpoint=s3.amazonaws.com",
                "fs.s3a.endpoint.region=eu-west-1",
                "fs.azure.account.key=foreign"))
        .isEqualTo(map("aws_access_key_id=id aws_secret_access_key=own aws_region=eu-west-1"));
  }

  @Test
  void addressesAnEndpointAsHadoopDoes() {
    assertThat(options("fs.s3a.endpoint=store.example"))
        .isEqualTo(
            map("aws_endpoint=https://logs.store.example aws_virtual_hosted_style_request=true"));
    assertThat(options("fs.s3a.endpoint=store.example fs.s3a.path.style.access=true"))
        .containsEntry("aws_endpoint", "https://store.example");
    assertThat(options("fs.s3a.endpoint=127.0.0.1:9000/ fs.s3a.connection.ssl.enabled=false"))
        .containsAllEntriesOf(map("aws_endpoint=http://127.0.0.1:9000 aws_allow_http=true"));
    assertRefused("fs.s3a.bucket.logs.accesspoint.arn=arn:aws:s3:eu-west-1:1:accesspoint/a");
    assertRefused("fs.s3a.endpoint.fips=true");
  }

  @ParameterizedTest
  @CsvSource({
    "s3.eu-west-1.amazonaws.com, eu-west-1",
    "https://s3-ap-southeast-2.amazonaws.com/, ap-southeast-2",
    "s3-fips.dualstack.us-gov-east-1.amazonaws.com, us-gov-east-1",
    "s3.cn-north-1.amazonaws.com.cn, cn-north-1",
    "bucket.vpce-1a-2b.s3.us-east-2.vpce.amazonaws.com, us-east-2",
    "s3-external-1.amazonaws.com, us-east-1",
    "https://s3.amazonaws.com,",
    "my-store-1.example,"
  })
  void signsForTheRegionOfTheEndpoint(String endpoint, String region) {
    assertThat(options("fs.s3a.endpoint=" + endpoint).get("aws_region")).isEqualTo(region);
    assertThat(options("fs.s3a.endpoint=" + endpoint, "fs.s3a.endpoint.region=named"))
        .containsEntry("aws_region", "named");
  }

  @Test
  void givenOptionsWinUnderAnyNameAndNeverMixWithHadoopsCredentials() {
    String hadoop =
        KEYS + " fs.s3a.session.token=t fs.s3a.endpoint=store.example fs.s3a.endpoint.region=r";
    given = map("ACCESS_KEY_ID=x secret_access_key=y endpoint_url=https://mine.example");
    assertThat(options(hadoop)).containsAllEntriesOf(given).containsKey("aws_region").hasSize(4);
    given = map("client_max_retries=1 azure_storage_account_key=another-stores");
    assertThat(options(hadoop)).containsAllEntriesOf(map(KEY_OPTIONS, "aws_session_token=t"));
    given = map("aws_secret_access_key=hush");
    assertRefused(KEYS);
  }

  @Test
  void takesTheFirstProviderThatHasCredentials() {
    String simple = S3A + "SimpleAWSCredentialsProvider";
    String variables = SDK + "EnvironmentVariableCredentialsProvider";
    assertThat(options(KEYS, "fs.s3a.session.token=t", PROVIDER + simple + ",com.acme.Unreached"))
        .isEqualTo(map(KEY_OPTIONS));
    assertThat(options(PROVIDER + simple + "," + S3A + "AnonymousAWSCredentialsProvider"))
        .isEqualTo(map("aws_skip_signature=true"));
    assertThat(options(KEYS, PROVIDER + variables + "," + simple)).isEqualTo(map(KEY_OPTIONS));
    assertThat(options(KEYS, PROVIDER + SDK + "InstanceProfileCredentialsProvider")).isEmpty();
    assertThat(options(KEYS, PROVIDER + "com.amazonaws.auth.DefaultAWSCredentialsProviderChain"))
        .isEmpty();
    assertThat(
            options(
                KEYS, PROVIDER + "old", "fs.s3a.aws.credentials.provider.mapping=old=" + simple))
        .isEqualTo(map(KEY_OPTIONS));

    environment = map("AWS_ACCESS_KEY_ID=e AWS_WEB_IDENTITY_TOKEN_FILE=/token AWS_PROFILE=p");
    assertThat(options(KEYS, PROVIDER + variables + "," + simple)).isEmpty();
    assertThat(options(KEYS, PROVIDER + SDK + "WebIdentityTokenFileCredentialsProvider"))
        .isEqualTo(map("aws_provider_scheme=irsa"));
    assertRefused(PROVIDER + SDK + "InstanceProfileCredentialsProvider");
    assertRefused(PROVIDER + SDK + "ProfileCredentialsProvider");

    environment = map("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=/role");
    assertThat(options(PROVIDER + S3A + "auth.IAMInstanceCredentialsProvider"))
        .isEqualTo(map("aws_provider_scheme=ecs"));
  }

  @Test
  void takesTheKeysOfEmrfsWhereS3aHasNone() {
    String emrfs = "fs.s3.awsAccessKeyId=e fs.s3.awsSecretAccessKey=f";
    assertThat(options(emrfs)).isEqualTo(map("aws_access_key_id=e aws_secret_access_key=f"));
    assertThat(options(emrfs, KEYS)).isEqualTo(map(KEY_OPTIONS));
    table = "s3a://logs/t.lance";
    assertThat(options(emrfs, "fs.s3.customAWSCredentialsProvider=com.acme.Vault")).isEmpty();
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        PROVIDER + S3A + "auth.AssumedRoleCredentialProvider fs.s3a.assumed.role.arn=arn",
        PROVIDER + S3A + "TemporaryAWSCredentialsProvider",
        PROVIDER + S3A + "TemporaryAWSCredentialsProvider,com.acme.Vault",
        PROVIDER + "com.acme.SimpleAWSCredentialsProvider",
        "fs.s3a.bucket.logs.aws.credentials.provider=com.acme.Vault",
        "fs.s3a.delegation.token.binding=" + S3A + "auth.delegation.RoleTokenBinding",
        "fs.s3a.access.grants.enabled=true",
        "fs.s3a.s3.signing-algorithm=Mine fs.s3a.custom.signers=Mine:com.acme.Signer",
        "fs.s3a.http.signer.class=com.acme.Signer fs.s3a.http.signer.enabled=true",
        "fs.s3a.s3.client.factory.impl=com.acme.Factory",
        "fs.s3.customAWSCredentialsProvider=com.acme.Vault",
        "fs.s3.authorization.roleMapping=roles",
        "fs.s3.s3AccessGrants.enabled=true"
      })
  void refusesAnIdentityThatLanceCannotTakeUnlessOptionsReplaceIt(String settings) {
    for (String none : new String[] {"", "aws_role_arn=r aws_skip_signature=false sas_key=hush"}) {
      given = map(none);
      assertRefused(settings, KEYS);
    }
    for (String other : new String[] {"access_key_id=a secret_access_key=b", "skip_signature=1"}) {
      given = map(other);
      assertThat(options(settings, KEYS)).isEqualTo(given);
    }
  }

  @ParameterizedTest
  @CsvSource({
    "fs.s3a.encryption.algorithm=SSE-KMS fs.s3a.encryption.key=k, " + KMS + "k",
    "fs.s3a.server-side-encryption-algorithm=AES256, aws_server_side_encryption=AES256",
    "fs.s3a.encryption.algorithm=SSE-C fs.s3a.encryption.key=k,"
        + " aws_server_side_encryption=sse-c aws_sse_customer_key_base64=k",
    "fs.s3a.encryption.algorithm=SSE-C fs.s3a.encryption.key=general"
        + " fs.s3a.bucket.logs.server-side-encryption-algorithm=SSE-KMS"
        + " fs.s3a.bucket.logs.server-side-encryption.key=own, "
        + KMS
        + "own",
    "fs.s3a.encryption.algorithm=SSE-KMS fs.s3a.bucket.logs.encryption.key=short"
        + " fs.s3a.bucket.logs.fs.s3a.encryption.key=long, "
        + KMS
        + "long",
    "fs.s3a.encryption.algorithm=CSE-KMS fs.s3a.bucket.logs.encryption.algorithm=, ''",
    "fs.s3.enableServerSideEncryption=true, aws_server_side_encryption=AES256",
    "fs.s3.enableServerSideEncryption=true fs.s3.serverSideEncryptionAlgorithm=aws:kms,"
        + " aws_server_side_encryption=aws:kms",
    "fs.s3.enableServerSideEncryption=true fs.s3.serverSideEncryption.kms.keyId=k, " + KMS + "k",
    "fs.s3.bucket.logs.serverSideEncryption.kms.keyId=k, " + KMS + "k",
    "fs.s3.enableServerSideEncryption=false fs.s3.cse.enabled=false, ''"
  })
  void encryptsAsHadoopWould(String settings, String expected) {
    assertThat(options(settings)).isEqualTo(map(expected));
    table = "s3a://logs/t.lance";
    assertThat(options(settings)).isEqualTo(map(expected));
  }

  @Test
  void theConnectorOfTheSchemeDecidesTheEncryption() {
    String both =
        "fs.s3.serverSideEncryption.kms.keyId=emrfs"
            + " fs.s3a.encryption.algorithm=SSE-KMS fs.s3a.encryption.key=s3a";
    assertThat(options(both)).isEqualTo(map(KMS + "emrfs"));
    assertThat(options(both, "fs.s3.impl=" + S3A + "S3AFileSystem")).isEqualTo(map(KMS + "s3a"));
    table = "s3a://logs/t.lance";
    assertThat(options(both)).isEqualTo(map(KMS + "s3a"));
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "fs.s3a.encryption.algorithm=CSE-KMS fs.s3a.encryption.key=hush",
        "fs.s3a.bucket.logs.server-side-encryption-algorithm=CSE-CUSTOM",
        "fs.s3a.encryption.algorithm=hush",
        "fs.s3a.encryption.algorithm=SSE-C",
        "fs.s3a.encryption.key=hush fs.s3a.encryption.algorithm=AES256",
        "fs.s3a.encryption.context=a=hush fs.s3a.encryption.algorithm=SSE-KMS",
        "fs.s3.cse.enabled=true",
        "fs.s3.serverSideEncryptionAlgorithm=other fs.s3.enableServerSideEncryption=true"
      })
  void refusesEncryptionThatLanceLacksUnlessOptionsReplaceIt(String settings) {
    given = map(KEY_OPTIONS);
    assertRefused(settings);
    given = map("server_side_encryption=aws:kms:dsse");
    assertThat(options(settings)).isEqualTo(given);
  }

  @ParameterizedTest
  @ValueSource(
      strings = {"fs.s3a.acl.default", "fs.s3a.bucket.logs.acl.default", "fs.s3.canned.acl"})
  void refusesToWriteWithoutAnAclButReads(String name) {
    HadoopStorage storage = storage(name + "=BucketOwnerFullControl");
    assertThatThrownBy(() -> storage.checkWritable(given)).hasMessageContaining(name);
    assertThat(storage.complete(given, environment)).isEmpty();
    storage.checkWritable(map("headers.x-amz-acl=bucket-owner-full-control"));
    storage(name + "=Private").checkWritable(given);
  }

  @Test
  void readsTheAlgorithmAndKeysFromAllKeyStores() throws IOException {
    String general =
        keyStore("general.jceks", "fs.s3a.encryption.algorithm=SSE-KMS fs.s3a.encryption.key=a");
    String own = keyStore("own.jceks", "fs.s3a.encryption.key=b");
    assertThat(
            options(
                "hadoop.security.credential.provider.path=" + general,
                "fs.s3a.bucket.logs.security.credential.provider.path=" + own))
        .isEqualTo(map(KMS + "b"));
  }

  @Test
  void readsARotatedKeyFromTheKeyStore() throws IOException {
    HadoopStorage storage =
        storage(KEYS, "hadoop.security.credential.provider.path=" + keyStore("keys.jceks", "a=b"));
    for (String secret : new String[] {"first", "second"}) {
      keyStore("keys.jceks", "fs.s3a.secret.key=" + secret);
      assertThat(storage.complete(given, environment))
          .containsEntry("aws_secret_access_key", secret);
    }
  }

  @Test
  void readsTheFileOfEmrfsFromTheClassPath() throws IOException {
    Files.writeString(
        folder.resolve("emrfs-site.xml"),
        "<configuration><property><name>fs.s3.cse.enabled</name><value>true</value></property>"
            + "</configuration>");
    ClassLoader before = Thread.currentThread().getContextClassLoader();
    try (URLClassLoader emr = new URLClassLoader(new URL[] {folder.toUri().toURL()}, before)) {
      Thread.currentThread().setContextClassLoader(emr);
      assertThatThrownBy(this::options).hasMessageContaining("fs.s3.cse.enabled");
      assertThat(options("fs.s3.cse.enabled=false")).isEmpty();
    } finally {
      Thread.currentThread().setContextClassLoader(before);
    }
  }
}
