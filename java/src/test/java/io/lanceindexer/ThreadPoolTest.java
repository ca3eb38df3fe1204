package io.lanceindexer;

import static io.lanceindexer.Tables.BY_ID;
import static io.lanceindexer.testing.IndexAssertions.assertEqualsOneNode;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(LanceExtension.class)
class ThreadPoolTest {
  @TempDir Path folder;
  private String uri;
  private DistributedIndexBuilder table;

  @BeforeEach
  void open() {
    uri = Tables.events(folder);
    table = TableSettings.of(uri).workers(3).open();
  }

  @AfterEach
  void close() {
    table.close();
  }

  @Test
  void buildsAnIndexThatAnswersAsAScan() {
    UUID uuid = UUID.randomUUID();
    Committed committed = table.execute(BY_ID.option("Build_Partitions", 3).indexUuid(uuid));

    Tables.assertByIdEqualsScan(uri);
    assertThat(committed.changed()).isTrue();
    assertThat(committed.rows()).isEqualTo(Tables.ROWS);
    assertThat(committed.fragments()).isEqualTo(4);
    assertThat(committed.segments()).containsExactly(uuid);
    assertThat(String.valueOf(committed.version()))
        .isEqualTo(Pylance.run("print(lance.dataset(sys.argv[1]).version)", uri));
    assertThat(table.verify("by_id").faults()).isEmpty();
  }

  @Test
  void buildsAKindWhosePartitionsReadFragments() {
    table.execute(IndexConfig.of("words", "text", "fts"));

    assertEqualsOneNode(TableSettings.of(uri), List.of(Search.text("words", "word3 other7")));
    String script =
        "table = lance.dataset(sys.argv[1])\n"
            + "print(table.to_table(columns=['_score'], full_text_query='word3').num_rows,"
            + " table.count_rows('id % 13 = 3'))";
    assertThat(Pylance.run(script, uri)).isEqualTo("154 154");
  }

  @Test
  void refreshesListsAndDrops() {
    table.execute(BY_ID.train(false));
    assertThat(table.list().get(0).unindexedRows()).isEqualTo(Tables.ROWS);
    table.execute(Upkeep.refresh("by_id"));
    Tables.append(uri, 100);

    IndexInfo index = table.list().get(0);
    assertThat(List.of(index.name(), index.column(), index.indexType()))
        .containsExactly("by_id", "id", "btree");
    assertThat(index.indexedRows()).isEqualTo(Tables.ROWS);
    assertThat(index.unindexedRows()).isEqualTo(100);
    assertThat(index.unindexedFragments()).isEqualTo(1);
    assertThat(index.segments().get(0).sizeBytes()).isPositive();

    assertThat(table.execute(Upkeep.optimize("by_id")).changed()).isTrue();
    assertThat(table.execute(Upkeep.refresh("by_id")).changed()).isFalse();
    Tables.assertByIdEqualsScan(uri);

    table.dropIndex("by_id");
    assertThat(Tables.indexNames(uri)).isEmpty();
    assertThat(table.clean(Duration.ZERO, false).builds()).isEmpty();
  }

  @Test
  void reportsEachStageInOrderFromStartToEnd() {
    List<String> heard = new ArrayList<>();
    table.execute(
        BY_ID.option("build_partitions", 2),
        new ProgressListener() {
          @Override
          public void onProgress(Stage stage, int done, int total) {
            heard.add(stage + " " + done + "/" + total);
          }

          @Override
          public void onPlan(Plan plan) {
            heard.add(plan.rows() + " rows");
          }
        });

    assertThat(heard).startsWith("PLAN 0/1", "PLAN 1/1", "2000 rows");
    assertThat(heard.get(3)).startsWith("SPLIT 0/");
    assertThat(heard)
        .endsWith(
            "BUILD 0/2",
            "BUILD 1/2",
            "BUILD 2/2",
            "MERGE 0/1",
            "MERGE 1/1",
            "COMMIT 0/1",
            "COMMIT 1/1");
  }

  @Test
  void plansAgainWhenTheTableIsCompactedBeforeTheCommit() {
    AtomicInteger commits = new AtomicInteger();
    table.execute(
        BY_ID,
        (stage, done, total) -> {
          if (stage == Stage.COMMIT && done == 0 && commits.getAndIncrement() == 0) {
            Tables.compact(uri);
          }
        });

    assertThat(commits).hasValue(2);
    Tables.assertByIdEqualsScan(uri);
  }

  @Test
  void aSecondRunReusesTheFinishedPartitions() {
    IndexConfig config = BY_ID.option("build_partitions", 3);
    RuntimeException stop = new RuntimeException("stop");
    ProgressListener stopAtMerge =
        (stage, done, total) -> {
          if (stage == Stage.MERGE) {
            throw stop;
          }
        };
    assertThatThrownBy(() -> table.execute(config, stopAtMerge)).isSameAs(stop);
    assertThat(Tables.indexNames(uri)).isEmpty();

    List<String> heard = new ArrayList<>();
    table.execute(config, (stage, done, total) -> heard.add(stage + " " + done));

    assertThat(heard).contains("BUILD 3").doesNotContain("SPLIT 0", "BUILD 0", "BUILD 2");
    Tables.assertByIdEqualsScan(uri);
  }

  @Test
  void aListenerThatFailsAfterTheCommitDoesNotHideIt() {
    ProgressListener failing =
        (stage, done, total) -> {
          if (stage == Stage.COMMIT && done == 1) {
            throw new IllegalStateException("the display is gone");
          }
        };
    assertThat(table.execute(BY_ID, failing).changed()).isTrue();
  }

  @Test
  void fourBuildsAtOnceAllFinish() {
    List<IndexConfig> configs =
        List.of(
            BY_ID,
            IndexConfig.of("by_label", "label", "btree"),
            IndexConfig.of("by_text", "text", "bitmap"),
            IndexConfig.of("words", "text", "fts"));
    CompletableFuture.allOf(
            configs.stream()
                .map(
                    c ->
                        CompletableFuture.runAsync(
                            () -> table.execute(c), r -> new Thread(r).start()))
                .toArray(CompletableFuture[]::new))
        .join();

    assertThat(Tables.indexNames(uri))
        .containsExactlyInAnyOrder("by_id", "by_label", "by_text", "words");
    Tables.assertByIdEqualsScan(uri);
    Tables.assertEqualsScan(uri, "by_label", "label = 'é3'", "label IS NULL");
  }

  @Test
  void eachKindOfBadInputHasItsOwnException() {
    assertThatThrownBy(() -> table.execute(IndexConfig.of("i", "😀\0", "btree")))
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContaining("😀");
    assertThatThrownBy(() -> table.execute(BY_ID.option("zone_sise", 4)))
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContaining("zone_size");
    assertThatThrownBy(() -> table.execute(BY_ID.option("sort", "engine")))
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContaining("needs an engine that sorts");
    assertThat(Path.of(uri, "_index_builds")).doesNotExist();
    assertThatThrownBy(() -> table.execute(Upkeep.refresh("absent")))
        .isInstanceOf(NotFoundException.class)
        .hasMessageContaining("absent");
    try (DistributedIndexBuilder missing = DistributedIndexBuilder.open(uri + ".missing")) {
      assertThatThrownBy(missing::list).isInstanceOf(NotFoundException.class);
    }
    assertThatThrownBy(() -> table.dropIndex(null)).isInstanceOf(NullPointerException.class);
    assertThat(Tables.indexNames(uri)).isEmpty();

    table.execute(BY_ID);
    assertThatThrownBy(() -> table.execute(BY_ID)).isInstanceOf(AlreadyExistsException.class);
    assertThat(table.execute(BY_ID.replace(true)).replacedSegments()).isEqualTo(1);
  }
}
