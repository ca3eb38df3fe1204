package io.lanceindexer.spark.internal.table;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.InvalidInputException;
import java.util.Map;
import org.apache.spark.SparkConf;
import org.junit.jupiter.api.Test;

/** tests/test_spark.py reads a real event log. */
class SessionSecretsTest {
  private static final String LAKE = "spark.sql.catalog.lake";

  private final SparkConf application =
      new SparkConf(/* loadDefaults= */ false).set("spark.eventLog.enabled", "true");

  private void check(String name) {
    SessionSecrets.requireHidden(
        application, Map.of(LAKE, "io.lanceindexer.spark.LanceIndexerCatalog", name, "hush"));
  }

  private void assertRefused(String name, String reason) {
    assertThatThrownBy(() -> check(name))
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContainingAll(name, reason)
        .hasMessageNotContaining("hush");
  }

  @Test
  void aSecretMustHaveBeenNamedAtTheStart() {
    for (String option : new String[] {".secret.sas_key", ".SECRET.x", ".storage.aws_token"}) {
      assertRefused(LAKE + option, "running session");
      application.set(LAKE + option, "earlier");
      check(LAKE + option);
    }
  }

  @Test
  void aSecretMustHaveANameThatSparkHides() {
    application.set(LAKE + ".storage.account_key", "hush").set(LAKE + ".secret.sas_key", "hush");
    assertRefused(LAKE + ".storage.account_key", "spark.redaction.regex");
    application.set("spark.redaction.regex", "account_key");
    check(LAKE + ".storage.account_key");
    assertRefused(LAKE + ".secret.sas_key", "spark.redaction.regex");
  }

  @Test
  void aCatalogsTokenIsASecretToo() {
    for (String option : new String[] {"headers.Authorization", "headers.x-api-key"}) {
      application
          .set(LAKE + "." + option, "hush")
          .set(LAKE + ".secret.namespace." + option, "hush");
      assertRefused(LAKE + "." + option, "secret.namespace.<name>");
      check(LAKE + ".secret.namespace." + option);
    }
  }

  @Test
  void whatIsNoSecretOfOursOrReachesNoLogIsTaken() {
    check(LAKE + ".storage.aws_sse_kms_key_id");
    check("spark.sql.catalog.foreign.secret.key");
    application.set("spark.eventLog.enabled", "false");
    check(LAKE + ".secret.sas_key");
  }
}
