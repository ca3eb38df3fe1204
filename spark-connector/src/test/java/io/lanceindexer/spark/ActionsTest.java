package io.lanceindexer.spark;

import static io.lanceindexer.testing.IndexAssertions.assertEqualsOneNode;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.Committed;
import io.lanceindexer.IndexInfo;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.NotFoundException;
import io.lanceindexer.Search;
import io.lanceindexer.TableSettings;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class ActionsTest extends SparkTestBase {
  @Test
  void returnsWhatItBuilt() {
    writeEvents();
    String relative = Path.of("").toAbsolutePath().relativize(Path.of(path)).toString();
    SPARK.sparkContext().setJobDescription("the caller's");
    Committed built = IndexActions.on(SPARK, relative).create("i", "amount", "btree").execute();

    assertThat(built.version() + " " + built.segments().get(0) + " " + built.rows())
        .isEqualTo(python("print(table().version, *segment_ids(table(), 'i'), 2000)"));
    assertThat(SPARK.sparkContext().getLocalProperty("spark.job.description"))
        .isEqualTo("the caller's");
    SPARK.sparkContext().setJobDescription(null);
  }

  @Test
  void refreshesOptimizesAndVerifiesOnTheCluster() {
    writeEvents();
    table.create("words", "text", "fts").option("build_partitions", 2).execute();
    assertThat(TaskProbe.stagesOf("build").get(0)).hasSize(2);
    python("table().insert(events(2000, 4000))");
    assertThat(table.list()).extracting(IndexInfo::unindexedRows).containsExactly(2000L);

    assertThat(table.refresh("words").execute().rows()).isEqualTo(2000);
    python("assert_covered(table(), 'words', 2)", "assert_finds_words(table(), 'text', WORDS[:3])");
    assertEqualsOneNode(TableSettings.of(path), List.of(Search.text("words", "bank kelt")));
    assertThat(table.refresh("words").execute().changed()).isFalse();

    table.optimize("words").execute();
    python("assert_covered(table(), 'words', 1)", "assert_finds_words(table(), 'text', WORDS[:3])");
    assertThat(table.verify("words").faults()).isEmpty();
    assertThat(TaskProbe.stagesOf("verify")).hasSize(1);
  }

  @Test
  void findsRowsAppendedAfterTheBuild() {
    writeEvents();
    table.create("i", "id", "btree").execute();
    python("table().insert(events(2000, 2500))");
    assertThat(python("print(table().count_rows('id >= 2000'))")).isEqualTo("500");
    table.refresh("i").option("sort", "engine").execute();
    assertAnswersAsScan("i", "id");
  }

  @Test
  void verifyNamesTheFaultsOfAWrongIndex() {
    writeEvents();
    String right = table.create("i", "id", "btree").execute().segments().get(0).toString();
    String other = table.create("j", "amount", "btree").execute().segments().get(0).toString();
    python(
        "import shutil",
        "shutil.copytree(f'{path}/_indices/"
            + other
            + "', f'{path}/_indices/"
            + right
            + "', dirs_exist_ok=True)");
    assertThat(table.verify("i").faults()).isNotEmpty();
  }

  @Test
  void runsFourBuildsAtOnce() {
    writeEvents();
    List<CompletableFuture<Committed>> builds =
        Stream.of("id", "amount", "label", "text")
            .map(column -> table.create("by_" + column, column, "btree"))
            .map(
                create ->
                    CompletableFuture.supplyAsync(create::execute, b -> new Thread(b).start()))
            .collect(Collectors.toList());
    for (CompletableFuture<Committed> build : builds) {
      assertAnswersAsScan(build.join().name(), build.join().column());
    }
  }

  @Test
  void refusesWhatIsNotThere() {
    assertThatThrownBy(table::list).isInstanceOf(NotFoundException.class);
    assertThatThrownBy(() -> table.workers(0)).isInstanceOf(InvalidInputException.class);
    writeEvents();
    assertThatThrownBy(() -> table.refresh("absent").execute())
        .isInstanceOf(NotFoundException.class)
        .hasMessageContaining("absent");
  }
}
