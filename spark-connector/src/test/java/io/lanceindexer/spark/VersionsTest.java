package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.NotFoundException;
import io.lanceindexer.TableVersion;
import java.time.Instant;
import java.util.Map;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Version 1 has 2,000 rows and the tag train, version 2 has 2,100, and the branch dev 2,010. */
class VersionsTest extends SparkTestBase {
  private String between;

  @BeforeEach
  void writeHistory() {
    writeEvents();
    between = Instant.now().toString();
    python(
        "table().tags.create('train', 1)",
        "table().create_branch('dev').insert(events(2000, 2010))",
        "table().insert(events(2000, 2100))");
  }

  private long count(String from) {
    return sql("SELECT count(*) FROM " + from).get(0).getLong(0);
  }

  private Dataset<Row> read(Map<String, String> options) {
    return SPARK.read().options(options).table("lake.`" + path + "`");
  }

  @Test
  void readsAVersionATagATimeAndABranch() {
    assertThat(count("$T VERSION AS OF 1")).isEqualTo(2000);
    assertThat(count("$T VERSION AS OF 'train'")).isEqualTo(2000);
    assertThat(count("$T TIMESTAMP AS OF '" + between + "'")).isEqualTo(2000);
    assertThat(count("$T.branch_dev")).isEqualTo(2010);
    assertThat(count("(SELECT id FROM $T EXCEPT SELECT id FROM $T VERSION AS OF 1)"))
        .isEqualTo(100);

    // A cached result must not answer for another version.
    Dataset<Row> cached = read(Map.of()).cache();
    try {
      assertThat(cached.count()).isEqualTo(2100);
      Map.of("version", "1", "versionAsOf", "train", "TAG", "train", "timestampAsOf", between)
          .forEach(
              (option, value) -> assertThat(read(Map.of(option, value)).count()).isEqualTo(2000));
      assertThat(read(Map.of("branch", "dev")).count()).isEqualTo(2010);
      assertThat(count("$T VERSION AS OF 1")).isEqualTo(2000);
      assertThat(count("$T.branch_dev")).isEqualTo(2010);
    } finally {
      cached.unpersist();
    }
  }

  @Test
  void indexesABranchAndListsAnOlderVersion() {
    sql("CREATE INDEX on_dev ON $T.branch_dev USING btree (id)");
    assertThat(indexNames()).isEmpty();
    python(
        "dev = table().checkout_version(('dev', None))",
        "assert_covered(dev, 'on_dev')",
        "assert_equals_scan(dev, 'on_dev', 'id')");
    assertThat(sql("SHOW INDEXES FROM $T.branch_dev")).hasSize(1);
    Row verdict = sql("CALL lake.system.verify_index($P, 'on_dev', branch => 'dev')").get(0);
    assertThat(verdict.<Boolean>getAs("is_right")).isTrue();

    table.create("i", "id", "btree").execute();
    table.drop("i");
    assertThat(sql("CALL lake.system.list_indexes($P, version => 3)")).hasSize(1);
    assertThat(sql("CALL lake.system.list_indexes($P, timestamp => TIMESTAMP '" + between + "')"))
        .isEmpty();
    assertThat(table.at(TableVersion.number(3)).verify("i").version()).isEqualTo(3);
    assertThatThrownBy(table.at(TableVersion.tag("train")).create("i", "id", "btree")::execute)
        .isInstanceOf(InvalidInputException.class);
  }

  @Test
  void namesWhatIsMissing() {
    python(
        "from datetime import timedelta",
        "table().add_columns({'twice': 'id * 2'})",
        "table().cleanup_old_versions(timedelta(0), error_if_tagged_old_versions=False)");
    Map.of(
            "$T VERSION AS OF 2",
            "version 2",
            "$T VERSION AS OF 'test'",
            "test",
            "$T.branch_x",
            "branch")
        .forEach(
            (from, cause) ->
                assertThatThrownBy(() -> count(from))
                    .isInstanceOf(NotFoundException.class)
                    .hasMessageContaining(cause));
    assertThatThrownBy(() -> read(Map.of("version", "1", "tag", "train")).count())
        .hasMessageContaining("one version");
    assertThatThrownBy(() -> read(Map.of("timestamp", "noon")).count())
        .hasMessageContaining("noon");
    assertThatThrownBy(() -> read(Map.of("tag", "train")).count())
        .hasMessageContainingAll("twice", "VERSION AS OF");
    assertThat(sql("SELECT * FROM $T VERSION AS OF 'train' LIMIT 1").get(0).size()).isEqualTo(6);
  }
}
