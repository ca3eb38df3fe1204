package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Search;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.channels.ServerSocketChannel;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.DataFrameReader;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Test;

/** No way in drops a setting in silence. */
class SettingsTest extends SparkTestBase {
  private static final Map<String, String> UNKNOWN =
      Map.of(
          "versions", "1",
          "secret.aws_secret_access_key", "hush");

  private static void assertRefused(ThrowingCallable call, String name) {
    assertThatThrownBy(call, name)
        .isInstanceOf(InvalidInputException.class)
        .hasMessageNotContaining("hush")
        .message()
        .containsIgnoringCase(name);
  }

  @Test
  void aReadRefusesUnknownOptions() {
    writeEvents();
    String name = "lake.`" + path + "`";
    // A cached result must not answer for a read that has options.
    Dataset<Row> cached = SPARK.table(name).cache();
    try {
      assertThat(cached.count()).isEqualTo(2000);
      UNKNOWN.forEach(
          (option, value) ->
              assertRefused(() -> SPARK.read().option(option, value).table(name).count(), option));
    } finally {
      cached.unpersist();
    }
    assertRefused(() -> SPARK.read().option("filter", "id < 5").table(name).first(), "filter");
    if (!SPARK.version().startsWith("3.")) {
      assertRefused(() -> sql("SELECT * FROM $T WITH ('tags' = 'train')"), "tags");
      assertRefused(
          () -> sql("SELECT id FROM $T UNION SELECT id FROM $T WITH ('tags' = 'train')"), "tags");
    }
    assertThat(SPARK.read().format("lance").table(name).count()).isEqualTo(2000);
  }

  @Test
  void searchesActionsAndCatalogsRefuseUnknownOptions() {
    writeEvents();
    table.create("words", "text", "fts").execute();
    table.create("near", "vector", "ivf_flat").option("num_partitions", 1).execute();
    Dataset<Row> queries = SPARK.sql("SELECT array_repeat(0.5, 16) AS v");
    UNKNOWN.forEach(
        (option, value) -> {
          SparkSession inCatalog = SPARK.newSession();
          inCatalog.conf().set("spark.sql.catalog.lake." + option.replace('.', '_'), value);
          assertRefused(() -> inCatalog.table("lake.`" + path + "`"), option.replace('.', '_'));

          SparkSession inSession = SPARK.newSession();
          inSession.conf().set("spark.datasource.lance_search." + option, value);
          Search neighbours = Search.neighbours("near").option(option, value);
          for (ThrowingCallable call :
              List.<ThrowingCallable>of(
                  () -> search(inSession).load(path),
                  () -> search(SPARK).option(option, value).load(path),
                  () -> table.joinNeighbours(queries, "v", neighbours),
                  () -> table.create("i", "id", "btree").option(option, value).execute(),
                  () -> table.refresh("words").option(option, value).execute(),
                  () -> table.optimize("words").option(option, value).execute())) {
            assertRefused(call, option);
          }
        });
    assertThat(python("print(table().version)")).isEqualTo("3");
  }

  private static DataFrameReader search(SparkSession session) {
    return session.read().format("lance_search").option("index", "words").option("text", "zox");
  }

  @Test
  void aSessionsHadoopSettingsAreRefusedBeforeAnyRequest() throws IOException {
    try (ServerSocketChannel store = ServerSocketChannel.open()) {
      store.bind(new InetSocketAddress("127.0.0.1", 0)).configureBlocking(false);
      assertHadoopSettingsAreRefused("http://127.0.0.1:" + store.socket().getLocalPort());
      assertThat(store.accept()).isNull();
    }
  }

  private static void assertHadoopSettingsAreRefused(String endpoint) {
    SparkSession session = SPARK.newSession();
    session.conf().set("fs.s3a.endpoint", endpoint);
    session.conf().set("fs.s3a.endpoint.region", "us-east-1");
    session.conf().set("fs.s3a.access.key", "dummy-id");
    session.conf().set("fs.s3a.secret.key", "hush");
    String uri = "s3a://logs/t.lance";
    IndexActions logs = IndexActions.on(session, uri);

    session.conf().set("fs.s3a.acl.default", "BucketOwnerFullControl");
    assertRefused(() -> logs.create("i", "id", "btree").execute(), "fs.s3a.acl.default");
    assertRefused(() -> logs.drop("i"), "fs.s3a.acl.default");
    assertRefused(() -> logs.clean(Duration.ZERO, false), "fs.s3a.acl.default");

    String role = "org.apache.hadoop.fs.s3a.auth.AssumedRoleCredentialProvider";
    session.conf().set("fs.s3a.aws.credentials.provider", role);
    assertRefused(logs::list, role);
    assertRefused(() -> session.table("lake.`" + uri + "`"), role);
    assertRefused(() -> search(session).load(uri), role);
  }
}
