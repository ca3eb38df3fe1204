package io.lanceindexer.testing;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonParser;
import com.grack.nanojson.JsonParserException;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.IndexInfo;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Search;
import io.lanceindexer.TableSettings;
import java.net.URI;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.function.BiConsumer;
import java.util.function.UnaryOperator;

/**
 * Assertions on an index, whoever built it. None changes the table.
 *
 * <p>Each requires that the index covers every row. Lance scans the rows that it does not, and that
 * would hide its faults.
 */
public final class IndexAssertions {
  private static final String SCORE = "_score";
  private static final String DISTANCE = "_distance";
  private static final int LARGEST_LIMIT = 100_000;

  /** Scores are sums of 32-bit floats, whose order differs with the layout of an index. */
  private static final double SCORE_TOLERANCE = 1e-4;

  private IndexAssertions() {}

  /**
   * Asserts that an index holds and finds what a scan of the table does, by the checks of {@link
   * DistributedIndexBuilder#verify}.
   */
  public static void assertEqualsScan(TableSettings table, String index) {
    try (DistributedIndexBuilder builder = table.open()) {
      covering(builder, index);
      List<String> faults = builder.verify(index).faults();
      assertTrue(faults.isEmpty(), index + " differs from a scan: " + String.join("; ", faults));
    }
  }

  /**
   * Asserts that searches of one full-text index give the rows and scores of an index that a single
   * task builds, with the same options, in a copy of the table. The table must be local.
   *
   * <p>Rows deleted since the build still count in an index's scores, so assert before deleting.
   */
  public static void assertEqualsOneNode(TableSettings table, List<Search> searches) {
    compareWithCopy(
        table,
        searches,
        config -> config.option("num_segments", 1).option("build_partitions", 1),
        (actual, oneNode) -> {
          int rows = 0;
          for (Search search : searches) {
            Map<Long, Double> right = ranked(oneNode, search.limit(LARGEST_LIMIT), SCORE);
            assertSameRanking(search, ranked(actual, search, SCORE), right);
            rows += right.size();
          }
          assertTrue(rows > 0, "no search finds a row, so they prove nothing");
        });
  }

  /**
   * Asserts that searches of one vector index find at least the share {@code bound}, from 0 to 1,
   * of the true neighbours. Those come from a scan of a copy of the table, which must be local.
   */
  public static void assertRecallAtLeast(TableSettings table, double bound, List<Search> searches) {
    if (!(bound >= 0 && bound <= 1)) {
      throw new InvalidInputException("a bound on recall must be from 0 to 1, not " + bound);
    }
    // An empty index keeps the metric, and leaves every row to a scan.
    compareWithCopy(
        table,
        searches,
        config -> config.train(false),
        (actual, scanned) -> {
          long wanted = 0;
          long found = 0;
          for (Search search : searches) {
            Set<Long> right = ranked(scanned, search, DISTANCE).keySet();
            wanted += right.size();
            found +=
                ranked(actual, search, DISTANCE).keySet().stream().filter(right::contains).count();
          }
          assertTrue(wanted > 0, "a scan finds no row for these searches, so they prove nothing");
          double recall = (double) found / wanted;
          assertTrue(
              recall >= bound,
              String.format(
                  Locale.ROOT,
                  "%s has a recall of %.3f (%d of %d neighbours), below %s",
                  searches.get(0).index(),
                  recall,
                  found,
                  wanted,
                  bound));
        });
  }

  /** Rows with equal scores may change places, also across the limit. */
  private static void assertSameRanking(
      Search search, Map<Long, Double> found, Map<Long, Double> right) {
    String differs = search + " differs from a one-node index in ";
    assertEquals(Math.min(search.limit(), right.size()), found.size(), differs + "its row count");
    List<Double> best = new ArrayList<>(right.values());
    int rank = 0;
    for (Map.Entry<Long, Double> hit : found.entrySet()) {
      double score = hit.getValue();
      double slack = SCORE_TOLERANCE * Math.abs(score);
      double own = right.getOrDefault(hit.getKey(), Double.NaN);
      assertEquals(own, score, slack, differs + "the score of row id " + hit.getKey());
      assertEquals(best.get(rank), score, slack, differs + "the score at rank " + (rank + 1));
      rank++;
    }
  }

  /** Hands over the table, and a copy in which the searches' index is built again. */
  private static void compareWithCopy(
      TableSettings table,
      List<Search> searches,
      UnaryOperator<IndexConfig> change,
      BiConsumer<DistributedIndexBuilder, DistributedIndexBuilder> comparison) {
    if (searches.stream().map(Search::index).distinct().count() != 1) {
      throw new InvalidInputException("give at least one search, and all of the same index");
    }
    Path original = localPath(table);
    try (TempFolder folder = new TempFolder();
        DistributedIndexBuilder actual = table.open();
        DistributedIndexBuilder copy =
            TableSettings.of(folder.table().toString()).workers(1).open()) {
      IndexInfo index = covering(actual, searches.get(0).index());
      folder.copyTableFrom(original);
      copy.list().forEach(any -> copy.dropIndex(any.name()));
      IndexConfig same = IndexConfig.of(index.name(), index.column(), index.indexType());
      copy.execute(change.apply(same.options(index.options())));
      comparison.accept(actual, copy);
    }
  }

  private static Path localPath(TableSettings table) {
    if (table.name().isPresent() || table.branch().isPresent() || table.at().isPresent()) {
      throw new InvalidInputException(
          "this assertion copies the table, so give it a path, with no branch or version");
    }
    String uri = table.uri();
    if (uri.startsWith("file:")) {
      return Path.of(URI.create(uri.replace(" ", "%20")));
    }
    if (!Path.of(uri).isAbsolute()) {
      throw new InvalidInputException("this assertion copies the table, so it must be local");
    }
    return Path.of(uri);
  }

  private static IndexInfo covering(DistributedIndexBuilder table, String name) {
    List<String> others = new ArrayList<>();
    for (IndexInfo index : table.list()) {
      if (index.name().equals(name)) {
        assertEquals(0, index.unindexedRows(), name + " must cover the table; unindexed rows");
        return index;
      }
      others.add(index.name());
    }
    throw new AssertionError("no index '" + name + "' among " + others);
  }

  /** The measure of each row id, best first. */
  private static Map<Long, Double> ranked(
      DistributedIndexBuilder table, Search search, String measure) {
    Map<Long, Double> ranked = new LinkedHashMap<>();
    for (String line : table.searchAsJson(search.select("_rowid"))) {
      JsonObject hit;
      try {
        hit = JsonParser.object().from(line);
      } catch (JsonParserException e) {
        throw new IllegalStateException("a search gave a row that is not JSON: " + line, e);
      }
      if (!hit.has(measure)) {
        throw new InvalidInputException(
            "this assertion is for an index that ranks by " + measure + ", not " + search.index());
      }
      long row = hit.getLong("_rowid");
      assertFalse(ranked.containsKey(row), search + " finds row id " + row + " twice");
      ranked.put(row, hit.getDouble(measure));
    }
    return ranked;
  }
}
