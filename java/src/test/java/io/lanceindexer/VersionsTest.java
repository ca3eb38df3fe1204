package io.lanceindexer;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import java.nio.file.Path;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(LanceExtension.class)
class VersionsTest {
  @TempDir Path folder;

  private static long found(TableSettings table, TableVersion version) {
    try (DistributedIndexBuilder builder = table.at(version).open()) {
      return builder.version();
    }
  }

  private static void change(String uri, String script) {
    Pylance.run("table = lance.dataset(sys.argv[1])\n" + script, uri);
  }

  @Test
  void aTimeFindsTheVersionThatWasTheLatestThen() {
    String uri = Tables.events(folder);
    change(uri, "for row in range(6): table.delete(f'id = {row}')");
    String script = "for v in lance.dataset(sys.argv[1])._ds.versions(): print(v['timestamp'])";
    List<Instant> written =
        Pylance.run(script, uri)
            .lines()
            .map(nanos -> Instant.EPOCH.plusNanos(Long.parseLong(nanos)))
            .map(time -> time.truncatedTo(ChronoUnit.MICROS))
            .collect(Collectors.toList());
    TableSettings table = TableSettings.of(uri);

    assertThat(written).hasSize(7);
    for (int version = 2; version <= written.size(); version++) {
      Instant time = written.get(version - 1);
      assertThat(found(table, TableVersion.time(time))).isEqualTo(version);
      assertThat(found(table, TableVersion.time(time.minusNanos(1)))).isEqualTo(version - 1);
    }
    assertThatThrownBy(() -> found(table, TableVersion.parse("1969-01-01T00:00:00+02:00")))
        .isInstanceOf(NotFoundException.class)
        .hasMessageContaining("the oldest that exists is 1");
  }

  @Test
  void aBuilderAtATagFollowsItAndChangesNothing() {
    String uri = Tables.events(folder);
    Search word = Search.text("words", "word0").limit(2000);
    try (DistributedIndexBuilder latest = DistributedIndexBuilder.open(uri);
        DistributedIndexBuilder tagged = TableSettings.of(uri).at(TableVersion.tag("t")).open()) {
      latest.execute(IndexConfig.of("words", "text", "fts"));
      assertThatThrownBy(tagged::list).hasMessageContaining("there is no tag 't'");
      change(uri, "table.tags.create('t', 2)\ntable.delete('id >= 130')");

      assertThat(tagged.searchAsJson(word)).hasSize(154);
      assertThatThrownBy(() -> tagged.execute(Tables.BY_ID)).hasMessageContaining("for reading");
      assertThatThrownBy(() -> tagged.dropIndex("words")).hasMessageContaining("for reading");
      assertThat(latest.version()).isEqualTo(3);

      change(uri, "table.tags.update('t', 3)");
      assertThat(tagged.searchAsJson(word)).hasSize(10);
    }
  }

  @Test
  void aMissingVersionIsExplained() {
    String uri = Tables.events(folder);
    change(
        uri,
        String.join(
            "\n",
            "table.delete('id = 0')",
            "table.cleanup_old_versions(__import__('datetime').timedelta(0))",
            "table.create_branch('exp').delete('id = 1')",
            "table.tags.create('tried', ('exp', 3))"));
    TableSettings main = TableSettings.of(uri);

    assertThatThrownBy(() -> found(main, TableVersion.number(1)))
        .isInstanceOf(NotFoundException.class)
        .hasMessageContaining("version 1 was cleaned up; the next that remains is 2");
    assertThatThrownBy(() -> found(main, TableVersion.number(3)))
        .hasMessageContaining("the latest is 2");
    assertThatThrownBy(() -> found(main, TableVersion.tag("tried")))
        .hasMessageContaining("is on branch 'exp'");
    assertThat(found(main.branch("exp"), TableVersion.tag("tried"))).isEqualTo(3);
    assertThatThrownBy(() -> found(main.branch("exp"), TableVersion.number(1)))
        .hasMessageContaining("the branch starts at version 2");
    assertThatThrownBy(() -> found(main.branch("../.."), TableVersion.number(2)))
        .isInstanceOf(InvalidInputException.class);
  }

  @Test
  void everyKindIsInheritedByABranchAndRefreshedThere() {
    String uri = folder.resolve("kinds.lance").toString();
    String script =
        String.join(
            "\n",
            "from harness.every_kind import KINDS, rows",
            "lance.write_dataset(rows(), sys.argv[1], max_rows_per_file=300)",
            "for kind, (_, options) in KINDS.items():",
            "    print(kind, *(str(word).lower() for pair in options.items() for word in pair))");
    try (DistributedIndexBuilder main = DistributedIndexBuilder.open(uri);
        DistributedIndexBuilder branch = TableSettings.of(uri).branch("exp").open()) {
      for (String line : Pylance.run(script, uri).split("\n", -1)) {
        String[] words = line.split(" ", -1);
        IndexConfig index = IndexConfig.of(words[0], words[0] + "_column", words[0]);
        for (int at = 1; at < words.length; at += 2) {
          index = index.option(words[at], words[at + 1]);
        }
        main.execute(index);
      }
      long version = main.version();
      change(uri, "table.create_branch('exp').insert(table.head(20))");

      for (IndexInfo index : main.list()) {
        branch.execute(Upkeep.refresh(index.name()));
        assertThat(branch.verify(index.name()).faults()).as(index.name()).isEmpty();
      }

      assertThat(main.version()).isEqualTo(version);
      Pylance.run(
          "from harness.every_kind import assert_read_rightly\nassert_read_rightly(sys.argv[1])",
          uri + "/tree/exp");
    }
  }
}
