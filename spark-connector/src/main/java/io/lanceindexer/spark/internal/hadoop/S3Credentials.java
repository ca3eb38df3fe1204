package io.lanceindexer.spark.internal.hadoop;

import static io.lanceindexer.spark.internal.hadoop.Setting.refuse;

import io.lanceindexer.spark.internal.hadoop.HadoopSettings.Scope;
import java.io.File;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * Finds the identity with which S3A or EMRFS would call: that of the first credential provider in
 * their list that has one. Credentials come either from there or from the user's options, since a
 * key of one side fails with a token of the other.
 */
final class S3Credentials {
  private static final String KEY_ID = "aws_access_key_id";
  private static final String SECRET_KEY = "aws_secret_access_key";
  private static final String TOKEN = "aws_session_token";
  private static final String SCHEME = "aws_provider_scheme";
  private static final String ANONYMOUS = "aws_skip_signature";
  private static final String REPLACEMENT = KEY_ID + " and " + SECRET_KEY + ", or " + SCHEME;

  private static final String ENV_KEY_ID = "AWS_ACCESS_KEY_ID";
  private static final String ENV_WEB_IDENTITY = "AWS_WEB_IDENTITY_TOKEN_FILE";

  /** A class of S3A or of either AWS SDK, which may be shaded. The group is its simple name. */
  private static final Pattern STOCK_CLASS =
      Pattern.compile(
          "(?:.*\\.)?(?:org\\.apache\\.hadoop\\.fs\\.s3a|com\\.amazonaws\\.auth"
              + "|software\\.amazon\\.awssdk\\.auth)\\.(?:.*\\.)?(\\w+)");

  private final Scope s3a;
  private final Optional<Scope> emrfs;
  private final StorageOptions options;
  private final Map<String, String> environment;

  /** Whether the list has asked the environment, as S3A's default list does. */
  private boolean triedEnvironment;

  S3Credentials(
      Scope s3a, Optional<Scope> emrfs, StorageOptions options, Map<String, String> environment) {
    this.s3a = s3a;
    this.emrfs = emrfs;
    this.options = options;
    this.environment = environment;
  }

  void translate() {
    // Lance ignores aws_role_arn and its kin, so they replace nothing.
    if ((options.anyGiven(KEY_ID) && options.anyGiven(SECRET_KEY))
        || options.anyGiven(SCHEME)
        || options.enabled(ANONYMOUS)) {
      return;
    }
    refuseExtensions();
    Optional<Setting> custom = emrfs.flatMap(scope -> scope.get("customAWSCredentialsProvider"));
    if (custom.isPresent() && follow(custom.get())) {
      return;
    }
    // Spark copies the environment's keys to both connectors, but its token only to S3A.
    if (emrfs.isPresent()
        && s3a.secret("access.key").isEmpty()
        && keys(emrfs.get().secret("awsAccessKeyId"), emrfs.get().secret("awsSecretAccessKey"))) {
      return;
    }
    Optional<Setting> providers = s3a.get("aws.credentials.provider");
    if (providers.isEmpty()) {
      if (!temporaryKeys()) {
        simpleKeys();
      }
    } else if (!follow(providers.get())) {
      refuse(providers, "none of its providers has credentials", REPLACEMENT);
    }
  }

  private void refuseExtensions() {
    refuse(s3a.get("delegation.token.binding"), "Lance takes no delegation tokens", REPLACEMENT);
    refuse(
        s3a.enabled("access.grants.enabled")
            .or(() -> emrfs.flatMap(scope -> scope.enabled("s3AccessGrants.enabled"))),
        "Lance does not ask S3 Access Grants",
        REPLACEMENT);
    refuse(
        emrfs.flatMap(scope -> scope.get("authorization.roleMapping")),
        "Lance does not assume roles",
        REPLACEMENT);
    refuse(
        s3a.get("s3.signing-algorithm", "signing-algorithm")
            .filter(signer -> !signer.value().matches("(AWS\\w+|S3|QueryString)SignerType"))
            .or(
                () ->
                    s3a.enabled("http.signer.enabled").flatMap(on -> s3a.get("http.signer.class"))),
        "Lance cannot run a signer written in Java",
        REPLACEMENT);
    refuse(
        s3a.get("s3.client.factory.impl")
            .filter(factory -> !stockName(factory.value()).equals("DefaultS3ClientFactory")),
        "Lance cannot run a client written in Java",
        REPLACEMENT);
  }

  /** Returns whether one of the listed providers has credentials. */
  private boolean follow(Setting providers) {
    Map<String, String> aliases = new HashMap<>();
    String mapping = s3a.get("aws.credentials.provider.mapping").map(Setting::value).orElse("");
    for (String pair : mapping.split(",", -1)) {
      String[] sides = pair.split("=", 2);
      aliases.put(sides[0].trim(), sides[sides.length - 1].trim());
    }
    for (String listed : providers.value().split(",", -1)) {
      String provider = aliases.getOrDefault(listed.trim(), listed.trim());
      if (!provider.isEmpty() && follow(providers, provider)) {
        return true;
      }
    }
    return false;
  }

  /**
   * Without options, Lance tries the environment, a profile, web identity, ECS and the instance.
   */
  private boolean follow(Setting providers, String provider) {
    switch (stockName(provider)) {
      case "TemporaryAWSCredentialsProvider":
        return temporaryKeys();
      case "SimpleAWSCredentialsProvider":
        return simpleKeys();
      case "AnonymousAWSCredentialsProvider":
      case "AnonymousCredentialsProvider":
        options.add(ANONYMOUS, "true");
        return true;
      case "DefaultAWSCredentialsProviderChain":
      case "DefaultCredentialsProvider":
        return true;
      case "EnvironmentVariableCredentialsProvider":
        triedEnvironment = true;
        return isSet(ENV_KEY_ID);
      case "ProfileCredentialsProvider":
        if (!hasProfile()) {
          return false;
        }
        refuseIf(isSet(ENV_KEY_ID), providers, "the environment's keys", provider);
        return true;
      case "WebIdentityTokenCredentialsProvider":
      case "WebIdentityTokenFileCredentialsProvider":
        return schemeIf(isSet(ENV_WEB_IDENTITY), "irsa");
      case "ContainerCredentialsProvider":
        return schemeIf(inContainer(), "ecs");
      case "IAMInstanceCredentialsProvider":
      case "EC2ContainerCredentialsProviderWrapper":
        // The end of S3A's default list stands for the usual chain.
        return triedEnvironment || schemeIf(inContainer(), "ecs") || instance(providers, provider);
      case "InstanceProfileCredentialsProvider":
        return triedEnvironment || instance(providers, provider);
      default:
        throw providers.refusal("Lance cannot run " + provider, REPLACEMENT);
    }
  }

  private static String stockName(String className) {
    Matcher stock = STOCK_CLASS.matcher(className);
    return stock.matches() ? stock.group(1) : "";
  }

  private boolean temporaryKeys() {
    Optional<Setting> token = s3a.secret("session.token");
    if (token.isEmpty() || !simpleKeys()) {
      return false;
    }
    options.add(TOKEN, token);
    return true;
  }

  private boolean simpleKeys() {
    return keys(s3a.secret("access.key"), s3a.secret("secret.key"));
  }

  private boolean keys(Optional<Setting> id, Optional<Setting> secret) {
    if (id.isEmpty() || secret.isEmpty()) {
      return false;
    }
    if (options.anyGiven(KEY_ID, SECRET_KEY, TOKEN, "aws_token")) {
      throw id.get().refusal("the storage options hold a part of other credentials", REPLACEMENT);
    }
    options.add(KEY_ID, id);
    options.add(SECRET_KEY, secret);
    return true;
  }

  private boolean schemeIf(boolean available, String scheme) {
    if (available) {
      options.add(SCHEME, scheme);
    }
    return available;
  }

  /** Lance cannot be told to skip the rest of its chain. */
  private boolean instance(Setting providers, String provider) {
    refuseIf(
        isSet(ENV_KEY_ID, ENV_WEB_IDENTITY) || hasProfile() || inContainer(),
        providers,
        "the credentials of this process's environment or profile",
        provider);
    return true;
  }

  private static void refuseIf(boolean shadowed, Setting providers, String other, String provider) {
    if (shadowed) {
      throw providers.refusal("Lance would take " + other + " before " + provider, REPLACEMENT);
    }
  }

  private boolean hasProfile() {
    return isSet("AWS_PROFILE", "AWS_SHARED_CREDENTIALS_FILE")
        || (isSet("HOME") && new File(environment.get("HOME"), ".aws/credentials").exists());
  }

  private boolean inContainer() {
    return isSet("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI");
  }

  private boolean isSet(String... variables) {
    return Stream.of(variables).anyMatch(name -> !environment.getOrDefault(name, "").isEmpty());
  }
}
