package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonParser;
import com.grack.nanojson.JsonParserException;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.NotFoundException;
import io.lanceindexer.Search;
import io.lanceindexer.TableSettings;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.junit.jupiter.api.Test;

class SearchTest extends SparkTestBase {
  private static final double[] VECTOR = new Random(6).doubles(16).toArray();

  private void writeIndexed(String name, String column, String type, Map<String, ?> options) {
    writeEvents();
    table.create(name, column, type).options(options).option("num_segments", 4).execute();
    python("table().insert(events(2000, 2100))", "table().delete('id % 10 = 0')");
    table = table.workers(4);
    TaskProbe.reset();
  }

  /** Each row of the Java API's answer as its id and its score or distance. */
  private List<String> inProcess(Search search, int workers) throws JsonParserException {
    List<String> found = new ArrayList<>();
    try (DistributedIndexBuilder builder = TableSettings.of(path).workers(workers).open()) {
      for (String json : builder.searchAsJson(search.select("id"))) {
        JsonObject row = JsonParser.object().from(json);
        Stream<String> last = Stream.of("_relevance_score", "_score", "_distance").filter(row::has);
        found.add(row.get("id") + " " + row.getFloat(last.findFirst().orElseThrow()));
      }
    }
    assertThat(found).hasSize(search.limit());
    return found;
  }

  private static List<String> shown(List<Row> rows) {
    return rows.stream()
        .map(row -> row.getAs("id") + " " + row.get(row.size() - 1))
        .collect(Collectors.toList());
  }

  private List<String> onSpark(Search search) {
    return shown(table.search(search).collectAsList());
  }

  @Test
  void findsWordsAsOneNodeDoes() throws JsonParserException {
    writeIndexed("words", "text", "fts", Map.of("with_position", true));
    Search words = Search.text("words", "zox kerm").filter("amount > 0");
    assertThat(onSpark(words)).isEqualTo(inProcess(words, 1));
    assertThat(TaskProbe.stagesOf("gather statistics").get(0)).hasSize(5);
    assertThat(TaskProbe.stagesOf("search").get(0)).hasSize(5);

    TaskProbe.reset();
    Search fast = words.option("mode", "query_then_fetch");
    assertThat(onSpark(fast)).isEqualTo(inProcess(fast, 4));
    assertThat(TaskProbe.stagesOf("gather statistics")).isEmpty();

    String phrase = "{\"phrase\": {\"terms\": \"bank barm\"}}";
    sql(
        "CREATE OR REPLACE TEMPORARY VIEW hits USING lance_search OPTIONS (path $P, catalog 'lake',"
            + " index 'words', limit 7, select 'label, `id`', query '"
            + phrase
            + "')");
    assertThat(SPARK.table("hits").columns()).containsExactly("label", "id", "_score");
    assertThat(shown(sql("SELECT * FROM hits")))
        .isEqualTo(inProcess(Search.structured("words", phrase).limit(7), 1));
    assertThat(table.search(Search.text("words", "absent")).collectAsList()).isEmpty();

    assertThatThrownBy(() -> table.search(Search.text("wrods", "zox")))
        .isInstanceOf(NotFoundException.class)
        .hasMessageContaining("wrods");
    assertRefused(Map.of("index", "words", "query", "{\"match\": 1"), "malformed");
    assertRefused(Map.of("index", "words", "text", "zox", "limit", "100001"), "100000");
    assertRefused(Map.of("index", "words", "text", "zox", "limit", "many"), "limit");
    assertRefused(Map.of("index", "words", "text", "zox", "mdoe", "x"), "mdoe");
    assertRefused(Map.of("index", "words"), "exactly one of");
    assertRefused(Map.of("text", "zox"), "option index");
  }

  @Test
  void aHybridSearchSharesItsRoundsAndBehindAViewSeesTheTableOfTheMoment()
      throws JsonParserException {
    writeIndexed("words", "text", "fts", Map.of());
    table.create("labels", "label", "fts").execute();
    table.create("near", "vector", "ivf_flat").option("num_partitions", 1).execute();
    Search hybrid =
        Search.text("words", "zox kerm")
            .alsoIn("labels")
            .andVector("near", VECTOR)
            .option("boosts", "1,2")
            .offset(3)
            .limit(7);
    List<String> before = inProcess(hybrid, 1);
    TaskProbe.reset();
    assertThat(onSpark(hybrid)).isEqualTo(before);
    assertThat(TaskProbe.stagesOf("gather statistics")).hasSize(1);
    assertThat(TaskProbe.stagesOf("search")).hasSize(1);
    Dataset<Row> read =
        SPARK
            .read()
            .format("lance_search")
            .options(Map.of("index", "words", "text", "zox kerm", "also_in", "labels"))
            .options(Map.of("vector_index", "near", "vector", Arrays.toString(VECTOR)))
            .options(Map.of("boosts", "1,2", "offset", "3", "limit", "7"))
            .load(path);
    assertThat(shown(read.collectAsList())).isEqualTo(before);

    String name = "lake.`" + path.replace("'", "\\'") + "`";
    String select =
        String.format(
            "SELECT * FROM lance_search('%s', index => 'words', text => 'zox kerm', also_in =>"
                + " array('labels'), vector_index => 'near', vector => '%s', k => 7, offset => 3,"
                + " columns => array('id'), options => map('boosts', '1,2'))",
            name, Arrays.toString(VECTOR));
    List<String> views = new ArrayList<>(List.of("of_text", "of_frame"));
    TaskProbe.reset();
    sql("CREATE TEMPORARY VIEW of_text AS " + select);
    SPARK.sql(select).createOrReplaceTempView("of_frame");
    if (SPARK.version().startsWith("3.")) {
      assertThatThrownBy(() -> sql("CREATE VIEW stored AS " + select))
          .hasMessageContaining("INVALID_TEMP_OBJ_REFERENCE");
    } else {
      sql("CREATE VIEW stored AS " + select);
      views.add("stored");
    }
    assertThat(TaskProbe.stagesOf("search")).isEmpty();
    assertThat(SPARK.table("of_text").columns())
        .containsExactly("id", "_score", "_distance", "_relevance_score");
    views.forEach(view -> assertThat(shown(sql("SELECT * FROM " + view))).isEqualTo(before));

    python("table().delete('id = " + before.get(0).split(" ", -1)[0] + "')");
    List<String> after = inProcess(hybrid, 1);
    assertThat(after).isNotEqualTo(before);
    views.forEach(view -> assertThat(shown(sql("SELECT * FROM " + view))).isEqualTo(after));
    views.forEach(view -> sql("DROP VIEW " + view));

    for (List<String> mistake :
        List.of(
            List.of("'near'", "'naer'", "naer"),
            List.of("vector_index => 'near',", "", "vector_index"),
            List.of("vector => '[", "vector => '[1, ", "dimension 17"),
            List.of("map(", "map('metric', 'dot', ", "metric l2, not by dot"),
            List.of("offset => 3", "offset => -1", "at least 0"),
            List.of("offset => 3", "offset => 99994", "100000"))) {
      assertThatThrownBy(() -> SPARK.sql(select.replace(mistake.get(0), mistake.get(1))))
          .hasMessageContaining(mistake.get(2));
    }
  }

  private void assertRefused(Map<String, String> options, String named) {
    assertThatThrownBy(() -> SPARK.read().format("lance_search").options(options).load(path))
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContaining(named);
  }

  @Test
  void findsVectorsAsOneNodeDoesAndJoinsThemAsOneByOne() throws JsonParserException {
    writeIndexed("near", "vector", "ivf_flat", Map.of("num_partitions", 4));
    Search near = Search.vector("near", VECTOR).option("nprobes", 2).filter("id > 99");
    assertThat(onSpark(near)).isEqualTo(inProcess(near, 1));
    Dataset<Row> read =
        SPARK
            .read()
            .format("lance_search")
            .options(Map.of("index", "near", "nprobes", "2", "filter", "id > 99"))
            .option("vector", Arrays.toString(VECTOR))
            .load(path);
    assertThat(shown(read.collectAsList())).isEqualTo(inProcess(near, 1));

    // So many neighbours make a task ask in several batches.
    int k = 1500;
    Dataset<Row> queries =
        SPARK
            .table("lake.`" + path + "`")
            .where("id < 15")
            .selectExpr("id", "IF(id = 3, NULL, vector) AS vector");
    Search neighbours = Search.neighbours("near").option("nprobes", 4).limit(k).select("id");
    Dataset<Row> joined = table.joinNeighbours(queries, "vector", neighbours);
    assertThat(joined.columns()).containsExactly("id", "vector", "neighbour");
    Map<Long, List<Row>> found =
        joined.where("id != 3").select("id", "neighbour").collectAsList().stream()
            .collect(
                Collectors.groupingBy(
                    row -> row.getLong(0),
                    Collectors.mapping(row -> row.getStruct(1), Collectors.toList())));
    List<Row> asked = queries.where("vector IS NOT NULL").collectAsList();
    assertThat(found).hasSize(12).hasSameSizeAs(asked);
    for (Row query : asked) {
      Search one = Search.vector("near", query.<Number>getList(1)).option("nprobes", 4).limit(k);
      assertThat(shown(found.get(query.getLong(0)))).isEqualTo(inProcess(one, 1));
    }
    assertThat(joined.where("neighbour IS NULL").select("id").collectAsList())
        .extracting(row -> row.getLong(0))
        .containsExactly(3L);
    assertThat(joined.limit(1).collectAsList()).hasSize(1);

    assertRefused(Map.of("index", "near", "vector", "[1, 2]"), "dimension 2");
    assertRefused(Map.of("index", "near", "vector", "[1, null]"), "list of numbers");
    assertThatThrownBy(() -> table.joinNeighbours(queries, "id", neighbours))
        .hasMessageContaining("array of numbers");
    assertThatThrownBy(() -> table.joinNeighbours(queries, "vector", near))
        .hasMessageContaining("not for a join");
    assertJoinFails("array(1, 2)", "dimension 2");
    assertJoinFails("array_repeat(CAST(NULL AS INT), 16)", "holds a null");
  }

  @Test
  void joinsNeighboursAfterADeleteAndACompactionUnderStableRowIds() {
    python(
        "rows = pa.table({'id': range(600), 'vector': pa.array([[i, 0] for i in range(600)],"
            + " pa.list_(pa.float32(), 2))})",
        "lance.write_dataset(rows, path, max_rows_per_file=200, enable_stable_row_ids=True)");
    table.create("near", "vector", "ivf_flat").option("num_partitions", 1).execute();
    python("table().delete('id % 2 = 0')", "table().optimize.compact_files()");

    Dataset<Row> queries = SPARK.sql("SELECT array(300.25, 0) AS v");
    Search three = Search.neighbours("near").limit(3).select("id");
    assertThat(table.joinNeighbours(queries, "v", three).select("neighbour.id").collectAsList())
        .extracting(row -> row.getLong(0))
        .containsExactly(301L, 299L, 303L);
  }

  private void assertJoinFails(String vector, String named) {
    Dataset<Row> queries = SPARK.sql("SELECT " + vector + " AS v");
    assertThatThrownBy(
            () -> table.joinNeighbours(queries, "v", Search.neighbours("near")).collectAsList())
        .hasMessageContaining(named);
  }
}
