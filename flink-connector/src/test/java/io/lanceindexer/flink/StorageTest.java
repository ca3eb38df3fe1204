package io.lanceindexer.flink;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import com.sun.net.httpserver.HttpServer;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.TableSettings;
import io.lanceindexer.testing.LanceExtension;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.util.ExceptionUtils;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Each way in applies Flink's S3 settings. The store, on loopback, notes who asks and refuses. */
@ExtendWith({LanceExtension.class, Cluster.class})
class StorageTest {
  private static final String URI = "s3://bucket/events.lance";

  private final List<String> signatures = new CopyOnWriteArrayList<>();
  private final Map<String, String> flink = new HashMap<>();
  private HttpServer store;
  private Map<String, String> place;

  @BeforeEach
  void serve() throws IOException {
    store = HttpServer.create(new InetSocketAddress(InetAddress.getByName("127.0.0.1"), 0), 0);
    store.createContext(
        "/",
        exchange -> {
          signatures.add(exchange.getRequestHeaders().getFirst("Authorization"));
          exchange.sendResponseHeaders(403, -1);
          exchange.close();
        });
    store.start();
    // As storage options, so that no request leaves the machine even if Flink's are ignored.
    String endpoint = "http://127.0.0.1:" + store.getAddress().getPort();
    place = Map.of("aws_endpoint", endpoint, "aws_region", "eu-west-1", "aws_allow_http", "true");
    flink.put("s3.access-key", "DUMMYFLINKKEY");
    flink.put("s3.secret-key", "dummy-flink-secret");
  }

  @AfterEach
  void stop() {
    store.stop(0);
  }

  private void submit(String way) {
    Configuration configuration = Configuration.fromMap(flink);
    if (way.equals("batch")) {
      FlinkIndexBuilder.of(TableSettings.of(URI).storageOptions(place), configuration)
          .execute(IndexConfig.of("by_id", "id", "btree"));
      return;
    }
    StreamExecutionEnvironment environment =
        StreamExecutionEnvironment.getExecutionEnvironment(configuration);
    if (way.equals("stream")) {
      LanceSink.to(URI, Events.TYPE)
          .storageOptions(place)
          .attach(Events.rows(environment.fromSequence(0, 1)));
      return;
    }
    TableEnvironment sql = StreamTableEnvironment.create(environment);
    StringBuilder options =
        new StringBuilder("'connector' = 'lance-indexer', 'path' = '" + URI + "'");
    place.forEach((name, value) -> options.append(", 'storage." + name + "' = '" + value + "'"));
    sql.executeSql("CREATE TABLE t (id INT) WITH (" + options + ")");
    sql.executeSql("INSERT INTO t VALUES (1)");
  }

  private String failure(String way) {
    return ExceptionUtils.stringifyException(catchThrowable(() -> submit(way)));
  }

  @ParameterizedTest
  @ValueSource(strings = {"batch", "stream", "sql"})
  void requestsAreSignedWithFlinksKey(String way) {
    assertThat(failure(way)).contains("403").doesNotContain("dummy-flink-secret");
    assertThat(signatures)
        .isNotEmpty()
        .allMatch(signature -> signature.matches(".*Credential=DUMMYFLINKKEY/\\d+/eu-west-1/.*"));
  }

  @ParameterizedTest
  @ValueSource(strings = {"batch", "stream", "sql"})
  void aRoleIsRefusedBeforeAnyRequest(String way) {
    flink.put("s3.assumed.role.arn", "arn:aws:iam::0:role/dummy");

    assertThat(failure(way)).contains("s3.assumed.role.arn");
    assertThat(signatures).isEmpty();
  }
}
