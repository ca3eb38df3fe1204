package io.lanceindexer.testing;

import static io.lanceindexer.testing.IndexAssertions.assertEqualsOneNode;
import static io.lanceindexer.testing.IndexAssertions.assertEqualsScan;
import static io.lanceindexer.testing.IndexAssertions.assertRecallAtLeast;
import static java.nio.file.StandardCopyOption.REPLACE_EXISTING;
import static java.util.stream.Collectors.toList;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Search;
import io.lanceindexer.TableSettings;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@ExtendWith(LanceExtension.class)
class IndexAssertionsTest {
  private static final IndexConfig BY_ID = IndexConfig.of("by_id", "id", "btree");
  private static final IndexConfig WORDS = IndexConfig.of("words", "text", "fts");
  private static final IndexConfig NEAR = IndexConfig.of("near", "vector", "ivf_flat");
  private static final Search FOX = Search.text("words", "fox");

  private TempTable rows;
  private TableSettings table;

  @BeforeEach
  void write(TempTable empty) {
    rows = empty;
    table = rows.settings().workers(4);
    Rows.append(rows, 0, 400, 4);
  }

  /** Gives the folder of the first segment. */
  private static Path build(TableSettings table, IndexConfig config) {
    try (DistributedIndexBuilder builder = table.open()) {
      return Path.of(table.uri(), "_indices", builder.execute(config).segments().get(0).toString());
    }
  }

  private static List<Search> neighbours(int probes) {
    return IntStream.range(1000, 1010)
        .mapToObj(id -> Search.vector("near", Rows.vector(id)).option("nprobes", probes))
        .collect(toList());
  }

  private static void assertFails(ThrowingCallable assertion, String reason) {
    assertThatThrownBy(assertion).isInstanceOf(AssertionError.class).hasMessageContaining(reason);
  }

  @Test
  void anIndexOfOtherValuesDoesNotEqualAScan(TempTable other) throws IOException {
    Path own = build(table, BY_ID);
    assertEqualsScan(table, "by_id");

    Rows.append(other, 1, 400, 4);
    for (File file : build(other.settings().workers(4), BY_ID).toFile().listFiles()) {
      Files.copy(file.toPath(), own.resolve(file.getName()), REPLACE_EXISTING);
    }

    assertFails(() -> assertEqualsScan(table, "by_id"), "by_id differs from a scan");
  }

  @Test
  void scoresFromEachSegmentsOwnStatisticsDoNotEqualOneNode() {
    build(table, WORDS.option("num_segments", 2).option("with_position", true));
    Search phrase = Search.structured("words", "{\"phrase\": {\"terms\": \"owl hen\"}}");
    assertEqualsOneNode(table, List.of(FOX, FOX.limit(400).filter("id > 90"), phrase));

    assertFails(
        () -> assertEqualsOneNode(table, List.of(FOX.option("mode", "query_then_fetch"))),
        "differs from a one-node index in the score");
    assertFails(
        () -> assertEqualsOneNode(table, List.of(Search.text("words", "yak"))), "prove nothing");
  }

  @ParameterizedTest
  @ValueSource(strings = {"l2", "cosine"})
  void probingOnePartitionMissesABoundThatProbingAllReaches(String metric) {
    // One centroid on each half of each axis, so that nothing is trained at random.
    List<List<Integer>> centroids =
        IntStream.range(0, 16)
            .mapToObj(
                at ->
                    IntStream.range(0, 8)
                        .mapToObj(axis -> axis == at / 2 ? 1 - at % 2 * 2 : 0)
                        .collect(toList()))
            .collect(toList());
    build(table, NEAR.option("metric", metric).option("ivf_centroids", centroids));

    assertRecallAtLeast(table, 1, neighbours(16));
    assertFails(() -> assertRecallAtLeast(table, 0.9, neighbours(1)), "of 100 neighbours");
  }

  @Test
  void aQuantizedIndexIsJudgedByExactDistances() {
    IndexConfig quantized = IndexConfig.of("near", "vector", "ivf_sq").option("num_partitions", 1);
    build(table, quantized.option("sq_bounds", "[-128, 128]"));

    assertRecallAtLeast(table, 0.1, neighbours(16));
    assertFails(() -> assertRecallAtLeast(table, 0.95, neighbours(16)), "below 0.95");
  }

  @Test
  void aMissingIndexOrUncoveredRowsFailEveryAssertion() {
    assertFails(() -> assertEqualsScan(table, "by_id"), "no index 'by_id'");
    List.of(BY_ID, WORDS, NEAR).forEach(config -> build(table, config));
    Rows.append(rows, 400, 1, 1);

    assertFails(() -> assertEqualsScan(table, "by_id"), "unindexed rows");
    assertFails(() -> assertEqualsOneNode(table, List.of(FOX)), "unindexed rows");
    assertFails(() -> assertRecallAtLeast(table, 0, neighbours(1)), "unindexed rows");
  }

  @Test
  void anAssertionThatCannotJudgeIsRefused() {
    build(table, WORDS);
    for (ThrowingCallable misuse :
        List.<ThrowingCallable>of(
            () -> assertEqualsOneNode(table, List.of()),
            () -> assertEqualsOneNode(table, List.of(FOX, Search.text("other", "fox"))),
            () -> assertEqualsOneNode(TableSettings.of("memory://table"), List.of(FOX)),
            () -> assertRecallAtLeast(table, 90, neighbours(1)),
            () -> assertRecallAtLeast(table, 0.9, List.of(FOX)))) {
      assertThatThrownBy(misuse).isInstanceOf(InvalidInputException.class);
    }
  }
}
