package io.lanceindexer.flink.internal.storage;

import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Pattern;

/** The settings of Flink's three S3 plugins: Hadoop's, Presto's and the native one. */
final class S3Settings {
  private static final String[] PROVIDER = {"aws.credentials.provider", "credentials.provider"};
  private static final String[] ALGORITHM = {
    "encryption.algorithm", "server.side.encryption.algorithm", "sse.type"
  };
  private static final String[] ACL = {"acl.default", "canned.acl", "upload.acl.type"};
  private static final String GIVE_IDENTITY =
      "replace it with the storage options aws_access_key_id and aws_secret_access_key, or"
          + " aws_provider_scheme";
  private static final String GIVE_ENCRYPTION =
      "replace it with the storage option aws_server_side_encryption";

  private static final Map<String, String> ENCRYPTIONS =
      Map.of(
          "aes256", "AES256",
          "s3", "AES256",
          "sse-s3", "AES256",
          "kms", "aws:kms",
          "sse-kms", "aws:kms",
          "aws:kms", "aws:kms",
          "dsse-kms", "aws:kms:dsse",
          "sse-c", "sse-c");

  /** What AWS's default chain, which Lance uses, prefers to the instance's role. */
  private static final List<String> BEFORE_INSTANCE_ROLE =
      List.of("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE");

  /** Hosts that cannot have a bucket's name put before them. */
  private static final Pattern LITERAL_HOST = Pattern.compile("(localhost|[0-9.]+|\\[.*])(:\\d+)?");

  private static final Pattern REGIONAL_HOST =
      Pattern.compile(
          ".*\\bs3[.-](?:dualstack\\.)?([a-z]{2}(?:-[a-z]+)+-\\d)\\b.*\\.amazonaws\\..*");

  private final Translation settings;
  private final String bucket;

  S3Settings(Translation settings, String bucket) {
    this.settings = settings;
    this.bucket = bucket;
  }

  void translate(Map<String, String> flink) {
    String own = "bucket." + bucket + ".";
    Translation.under(flink, "flink.hadoop.fs.s3a.", "presto.s3.", "fs.s3a.", "s3a.", "s3.")
        .forEach(
            (key, setting) -> {
              if (key.startsWith(own)) {
                settings.add(key.substring(own.length()), setting, true);
              } else if (!key.startsWith("bucket.")) {
                settings.add(key, setting, false);
              }
            });
    // Keys of the user's own may be for another service than the one that has the checkpoints.
    if (!settings.givesIdentity()) {
      identity();
      if (settings.given("endpoint").isEmpty()) {
        endpoint();
      }
    }
    if (!settings.givesEncryption()) {
      encryption();
    }
    boolean hasAcl = !settings.get(ACL).orElse("private").equalsIgnoreCase("private");
    if (hasAcl && settings.given("headers.x-amz-acl").isEmpty()) {
      throw settings.refusal(
          "grant access by the bucket's policy, and set s3." + own + "acl.default to private", ACL);
    }
  }

  private void identity() {
    settings.refuseAny(
        "assumed?\\.role\\.arn|iam\\.role|delegation\\.token\\.binding|access\\.grants\\.enabled"
            + "|custom\\.signers|security\\.(credential\\.provider\\.path|mapping\\..*)",
        GIVE_IDENTITY);
    settings.copy("aws_request_payer", "requester.pays.enabled");
    for (String provider : settings.get(PROVIDER).orElse("Simple").split(",", 0)) {
      if (signsWith(provider.substring(provider.lastIndexOf('.') + 1).trim())) {
        return;
      }
    }
  }

  /** Follows a provider of credentials, unless it would leave them to the next in the list. */
  private boolean signsWith(String provider) {
    if (provider.matches("(Simple|Temporary|DynamicTemporary)(AWSCredentialsProvider)?")) {
      settings.copy("aws_access_key_id", "access.key");
      settings.copy("aws_secret_access_key", "secret.key");
      settings.copy("aws_session_token", "session.token");
      if (settings.get("access.key").isPresent() != settings.get("secret.key").isPresent()) {
        throw settings.refusal("set both keys, or " + GIVE_IDENTITY, "access.key", "secret.key");
      }
      return settings.get("access.key").isPresent();
    }
    if (provider.equals("EnvironmentVariableCredentialsProvider")) {
      return System.getenv("AWS_ACCESS_KEY_ID") != null;
    }
    if (provider.matches("Anonymous(AWS)?CredentialsProvider")) {
      settings.put("aws_skip_signature", "true");
    } else if (provider.matches("WebIdentityToken(File)?CredentialsProvider")) {
      settings.put("aws_provider_scheme", "irsa");
    } else if (provider.equals("ContainerCredentialsProvider")) {
      settings.put("aws_provider_scheme", "ecs");
    } else if (!isDefaultChain(provider)) {
      throw settings.refusal(GIVE_IDENTITY, PROVIDER);
    }
    return true;
  }

  private static boolean isDefaultChain(String provider) {
    return provider.matches("Default(AWS)?CredentialsProvider(Chain)?")
        || (provider.matches("(InstanceProfile|IAMInstance)CredentialsProvider")
            && BEFORE_INSTANCE_ROLE.stream().allMatch(name -> System.getenv(name) == null));
  }

  private void endpoint() {
    // Lance finds the regional endpoint behind the global one itself.
    String endpoint = settings.get("endpoint").orElse("s3.amazonaws.com");
    String[] parts = endpoint.replaceFirst("/+$", "").split("://", 2);
    String server = parts[parts.length - 1];
    if (REGIONAL_HOST.matcher(server).matches()) {
      settings.put("aws_region", REGIONAL_HOST.matcher(server).replaceFirst("$1"));
    }
    settings.copy("aws_region", "endpoint.region", "region");
    if (server.equals("s3.amazonaws.com")) {
      return;
    }
    boolean secure =
        parts.length == 2
            ? !parts[0].equalsIgnoreCase("http")
            : settings.flag(true, "connection.ssl.enabled", "ssl.enabled");
    boolean bucketInHost =
        settings
            .given("virtual_hosted_style_request")
            .map(Boolean::parseBoolean)
            .orElse(
                !settings.flag(false, "path.style.access")
                    && !bucket.contains(".")
                    && !LITERAL_HOST.matcher(server).matches());
    String host = bucketInHost ? bucket + "." + server : server;
    settings.put("aws_endpoint", (secure ? "https://" : "http://") + host);
    settings.put("aws_virtual_hosted_style_request", String.valueOf(bucketInHost));
    if (!secure) {
      settings.put("aws_allow_http", "true");
    }
  }

  private void encryption() {
    // Client-side encryption, and the context of a KMS key.
    settings.refuseAny(
        "kms\\.key\\.id|cse\\..*|.*encryption\\.(materials\\.provider|context.*)", GIVE_ENCRYPTION);
    String algorithm =
        settings
            .get(ALGORITHM)
            .orElse(settings.flag(false, "sse.enabled") ? "s3" : "none")
            .toLowerCase(Locale.ROOT);
    if (algorithm.equals("none")) {
      return;
    }
    String method = ENCRYPTIONS.get(algorithm);
    if (method == null) {
      throw settings.refusal(GIVE_ENCRYPTION, ALGORITHM);
    }
    settings.put("aws_server_side_encryption", method);
    if (!method.equals("AES256")) {
      String option = method.equals("sse-c") ? "aws_sse_customer_key_base64" : "aws_sse_kms_key_id";
      settings.copy(option, "encryption.key", "server.side.encryption.key", "sse.kms.key.id");
    }
  }
}
