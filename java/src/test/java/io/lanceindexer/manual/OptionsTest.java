package io.lanceindexer.manual;

import static java.util.stream.Collectors.toCollection;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.Search;
import io.lanceindexer.Upkeep;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Manual;
import io.lanceindexer.testing.Pylance;
import io.lanceindexer.testing.TempTable;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;

/** The manual's tables name exactly what the code lists when it refuses an unknown name. */
@ExtendWith(LanceExtension.class)
class OptionsTest {
  private static final String KINDS = "docs/index-kinds.md";
  private static final String UNKNOWN = "unheard_of";
  private static final List<String> COLUMNS =
      List.of("id", "text", "embedding", "tags", "document", "place");

  private static DistributedIndexBuilder table;

  @BeforeAll
  static void open(TempTable everyType) {
    Pylance.run(
        String.join(
            "\n",
            "from harness.manual import rows",
            "point = pa.struct([pa.field(axis, pa.float64(), False) for axis in 'xy'])",
            "place = pa.field('place', point, metadata={'ARROW:extension:name': 'geoarrow.point'})",
            "table = rows(1).drop_columns('embedding')",
            "table = table.append_column('embedding', pa.array([[1] * 8], pa.list_(pa.float32(),"
                + " 8)))",
            "table = table.append_column('tags', pa.array([['a']]))",
            "table = table.append_column('document', pa.array(['{\"a\": 1}'], pa.json_()))",
            "table = table.append_column(place, pa.array([{'x': 1, 'y': 2}], point))",
            "lance.write_dataset(table, sys.argv[1])"),
        everyType);
    table = everyType.settings().open();
    table.execute(IndexConfig.of("by_id", "id", "btree"));
    table.execute(IndexConfig.of("words", "text", "fts"));
    table.execute(IndexConfig.of("labels", "label", "fts"));
    table.execute(IndexConfig.of("near", "embedding", "ivf_flat"));
  }

  @AfterAll
  static void close() {
    table.close();
  }

  private static Stream<String[]> tableRows(String place) {
    return Manual.text(place)
        .lines()
        .filter(line -> line.startsWith("|"))
        .map(line -> line.substring(1).split("\\|"));
  }

  private static Set<String> namesIn(Stream<String> cells) {
    return cells
        .flatMap(cell -> Pattern.compile("`(\\w+)`").matcher(cell).results())
        .map(name -> name.group(1))
        .collect(toCollection(TreeSet::new));
  }

  private static Set<String> firstColumn(String place) {
    return namesIn(tableRows(place).map(cells -> cells[0]));
  }

  private static Set<String> listedBy(ThrowingCallable refused) {
    String[] parts = catchThrowable(refused).getMessage().split(" are: ");
    assertThat(parts).hasSize(2);
    return new TreeSet<>(List.of(parts[1].split(", ")));
  }

  private static Set<String> kinds() {
    return listedBy(() -> table.plan(IndexConfig.of("new", "id", UNKNOWN)));
  }

  /** Tries each column, because a kind refuses a wrong one before it looks at its options. */
  private static Set<String> optionsOf(String kind) {
    for (String column : COLUMNS) {
      IndexConfig plain = IndexConfig.of("new", column, kind).option(UNKNOWN, 1);
      IndexConfig config = kind.equals("json") ? plain.option("path", "a") : plain;
      if (catchThrowable(() -> table.plan(config)).getMessage().contains(UNKNOWN)) {
        Set<String> options = listedBy(() -> table.plan(config));
        options.removeAll(ofEveryBuild());
        return options;
      }
    }
    throw new AssertionError("no column here suits " + kind);
  }

  private static Set<String> ofEveryBuild() {
    return firstColumn("docs/operations.md#Options of every build");
  }

  @Test
  void theKindsAreTheCodes() {
    String overview = Manual.text(KINDS).split("\n## ")[0];
    Stream<String> cells =
        overview.lines().filter(line -> line.startsWith("|")).map(line -> line.split("\\|")[1]);
    assertThat(namesIn(cells)).isEqualTo(kinds());
  }

  @Test
  void theOptionsOfEveryBuildAreTheCodes() {
    Set<String> listed = listedBy(() -> table.plan(Upkeep.optimize("by_id").option(UNKNOWN, 1)));
    listed.removeAll(firstColumn(KINDS + "#B-tree"));
    assertThat(ofEveryBuild()).isEqualTo(listed);
  }

  @Test
  void eachKindsOptionsAreTheCodes() {
    assertThat(firstColumn(KINDS + "#B-tree")).isEqualTo(optionsOf("btree"));
    assertThat(firstColumn(KINDS + "#Full-text")).isEqualTo(optionsOf("fts"));
    Set<String> ofVectors = new TreeSet<>();
    for (String kind : kinds()) {
      if (kind.startsWith("ivf_")) {
        ofVectors.addAll(optionsOf(kind));
      } else if (!List.of("btree", "fts").contains(kind)) {
        Stream<String[]> own =
            tableRows(KINDS + "#Other scalars")
                .filter(cells -> cells[0].contains("`" + kind + "`"));
        assertThat(namesIn(own.map(cells -> cells[1]))).as(kind).isEqualTo(optionsOf(kind));
      }
    }
    assertThat(firstColumn(KINDS + "#Vector")).isEqualTo(ofVectors);
  }

  @Test
  void theOptionsOfASearchAreTheCodes() {
    Set<String> listed = new TreeSet<>();
    Search hybrid = Search.text("words", "fox").alsoIn("labels").andVector("near", new float[8]);
    for (Search search : List.of(hybrid, hybrid.option("fusion", "weighted"))) {
      listed.addAll(listedBy(() -> table.searchAsJson(search.option(UNKNOWN, 1))));
    }
    assertThat(firstColumn("docs/search.md#Options")).isEqualTo(listed);
  }
}
