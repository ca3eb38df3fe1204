package io.lanceindexer.spark.internal.hadoop;

import static io.lanceindexer.spark.internal.hadoop.Setting.refuse;

import io.lanceindexer.spark.internal.hadoop.HadoopSettings.Scope;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The endpoint, encryption and ACL settings of S3A and EMRFS. */
final class S3Translation {
  private static final Pattern AFFIXES = Pattern.compile("^aws_|(?<=endpoint)_url(_s3)?$");

  /** Hosts that cannot have a bucket's name put before them. */
  private static final Pattern LITERAL_HOST = Pattern.compile("(localhost|[0-9.]+|\\[.*])(:\\d+)?");

  /** As in {@code s3.eu-west-1.}, {@code s3-eu-west-1.} and {@code s3.dualstack.us-gov-east-1.}. */
  private static final Pattern REGION_IN_HOST =
      Pattern.compile("(?:^|\\.)s3[\\w.-]*?[.-]((?:[a-z]{2}|eusc)(?:-[a-z]+)+-\\d+)\\.");

  private static final Map<String, String> S3A_ENCRYPTION =
      Map.of(
          "AES256", "AES256", "SSE-KMS", "aws:kms", "DSSE-KMS", "aws:kms:dsse", "SSE-C", "sse-c");

  private static final String ENCRYPTION = "aws_server_side_encryption";
  private static final String KMS_KEY = "aws_sse_kms_key_id";
  private static final String CUSTOMER_KEY = "aws_sse_customer_key_base64";
  private static final String ENDPOINT = "aws_endpoint";
  private static final String ACL = "headers.x-amz-acl";

  private final String bucket;
  private final Scope s3a;
  private final Scope emrfs;
  private final StorageOptions options;

  /** Whether EMRFS, on a cluster that has it, would serve the table's scheme. */
  private final boolean emrfsServes;

  S3Translation(HadoopSettings hadoop, String scheme, String bucket, Map<String, String> given) {
    String own = "fs.s3a.bucket." + bucket;
    this.bucket = bucket;
    this.s3a = hadoop.scope(List.of(own + ".fs.s3a.*", own + ".*"), List.of("fs.s3a.*"));
    this.emrfs =
        hadoop.scope(List.of("fs.s3.bucket." + bucket + ".*"), List.of("fs.s3.*", "fs.s3n.*"));
    this.options = new StorageOptions(given, AFFIXES);
    this.emrfsServes =
        !scheme.equals("s3a")
            && emrfs.get("impl").filter(impl -> impl.value().endsWith("S3AFileSystem")).isEmpty();
    s3a.get("security.credential.provider.path")
        .ifPresent(paths -> hadoop.prependKeyStores(paths.value()));
  }

  Map<String, String> translate(Map<String, String> environment) {
    new S3Credentials(
            s3a, emrfsServes ? Optional.of(emrfs) : Optional.empty(), options, environment)
        .translate();
    endpoint();
    encryption();
    options.add("aws_request_payer", s3a.get("requester.pays.enabled"));
    return options.toMap();
  }

  /** Lance sends a custom header with every request, and S3 rejects this one on some. */
  void refuseAcl() {
    if (!options.anyGiven(ACL)) {
      for (Optional<Setting> acl : List.of(s3a.get("acl.default"), emrfs.get("canned.acl"))) {
        refuse(acl.filter(canned -> !canned.is("Private")), "Lance sets no ACL on a file", ACL);
      }
    }
  }

  private void endpoint() {
    // These two ask S3A to find the region, as Lance does without one.
    Optional<Setting> region = s3a.get("endpoint.region").filter(r -> !r.is("sdk") && !r.is("ec2"));
    options.add("aws_region", region);
    if (options.anyGiven(ENDPOINT)) {
      return;
    }
    refuse(
        s3a.get("accesspoint.arn").or(() -> s3a.enabled("accesspoint.required")),
        "Lance would bypass the access point",
        ENDPOINT);
    refuse(s3a.enabled("endpoint.fips"), "Lance does not choose a FIPS endpoint", ENDPOINT);
    String endpoint = s3a.get("endpoint").map(Setting::value).orElse("");
    String[] parts = endpoint.replaceFirst("/+$", "").split("://", 2);
    String server = parts[parts.length - 1];
    // Spark fills in the global endpoint when there is none. Lance finds the regional one itself.
    if (server.isEmpty() || server.equalsIgnoreCase("s3.amazonaws.com")) {
      return;
    }
    boolean secure =
        parts.length == 2
            ? !parts[0].equalsIgnoreCase("http")
            : s3a.get("connection.ssl.enabled").filter(ssl -> ssl.is("false")).isEmpty();
    boolean bucketInHost =
        s3a.enabled("path.style.access").isEmpty()
            && !bucket.contains(".")
            && !LITERAL_HOST.matcher(server).matches();
    options.add(
        ENDPOINT, (secure ? "https://" : "http://") + (bucketInHost ? bucket + "." : "") + server);
    options.add("aws_virtual_hosted_style_request", String.valueOf(bucketInHost));
    if (!secure) {
      options.add("aws_allow_http", "true");
    }
    if (region.isEmpty()) {
      regionOf(server.toLowerCase(Locale.ROOT)).ifPresent(name -> options.add("aws_region", name));
    }
  }

  /** Given an endpoint, Lance would sign for the process's own region. */
  private static Optional<String> regionOf(String server) {
    if (server.startsWith("s3-external-1.amazonaws.com")) {
      return Optional.of("us-east-1");
    }
    Matcher region = REGION_IN_HOST.matcher(server);
    return region.find() ? Optional.of(region.group(1)) : Optional.empty();
  }

  /** The connector that serves the scheme decides. If it asks for none, the other's holds. */
  private void encryption() {
    if (!(emrfsServes && emrfsEncryption()) && !s3aEncryption()) {
      emrfsEncryption();
    }
  }

  /** Returns whether S3A asks for encryption. */
  private boolean s3aEncryption() {
    Optional<Setting> algorithm =
        s3a.secret("encryption.algorithm", "server-side-encryption-algorithm");
    if (algorithm.isEmpty()) {
      return false;
    }
    String name = algorithm.get().value().toUpperCase(Locale.ROOT);
    String method = S3A_ENCRYPTION.get(name);
    if (method == null) {
      refuseEncryption(
          algorithm,
          name.equals("CSE-KMS") || name.equals("CSE-CUSTOM")
              ? "Lance has no client-side encryption, such as " + name
              : "the known algorithms are AES256, SSE-KMS, DSSE-KMS and SSE-C");
      return true;
    }
    Optional<Setting> key = s3a.secret("encryption.key", "server-side-encryption.key");
    if (method.equals("AES256")) {
      refuseEncryption(key, "the algorithm AES256 takes no key");
    } else if (!method.equals("sse-c")) {
      refuseEncryption(s3a.secret("encryption.context"), "Lance sends no encryption context");
    } else if (key.isEmpty() && !options.anyGiven(CUSTOMER_KEY)) {
      refuseEncryption(algorithm, "SSE-C needs fs.s3a.encryption.key");
    }
    encrypt(method, key);
    return true;
  }

  /** Returns whether EMRFS asks for encryption. */
  private boolean emrfsEncryption() {
    Optional<Setting> clientSide = emrfs.enabled("cse.enabled");
    refuseEncryption(clientSide, "Lance has no client-side encryption");
    Optional<Setting> key = emrfs.get("serverSideEncryption.kms.keyId");
    boolean serverSide =
        emrfs.get("enableServerSideEncryption").map(on -> on.is("true")).orElse(key.isPresent());
    if (serverSide) {
      Optional<Setting> algorithm = emrfs.get("serverSideEncryptionAlgorithm");
      refuseEncryption(
          algorithm.filter(name -> !name.is("AES256") && !name.is("aws:kms")),
          "the known algorithms are AES256 and aws:kms");
      boolean kms = key.isPresent() || algorithm.filter(name -> name.is("aws:kms")).isPresent();
      encrypt(kms ? "aws:kms" : "AES256", key);
    }
    return serverSide || clientSide.isPresent();
  }

  /** A key is of no use with another method, if the user gave one. */
  private void encrypt(String method, Optional<Setting> key) {
    options.add(ENCRYPTION, method);
    if (options.given(ENCRYPTION).orElse(method).equals(method) && !method.equals("AES256")) {
      options.add(method.equals("sse-c") ? CUSTOMER_KEY : KMS_KEY, key);
    }
  }

  private void refuseEncryption(Optional<Setting> setting, String reason) {
    if (!options.anyGiven(ENCRYPTION)) {
      refuse(setting, reason, ENCRYPTION + " and its key");
    }
  }
}
