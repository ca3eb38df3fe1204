package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.NotFoundException;
import io.lanceindexer.Search;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.junit.jupiter.api.Test;

/** A table's join with itself. Rows 0 to 9 have the texts of rows 40 to 49. */
class NeighboursTest extends SparkTestBase {
  private static List<String> shown(Dataset<Row> pairs) {
    return pairs.select("id", "neighbour.id").collectAsList().stream()
        .map(row -> row.get(0) + ">" + row.get(1))
        .collect(Collectors.toList());
  }

  @Test
  void findsNearDuplicatesAndOtherNeighboursAndDropsNoRow() {
    python(
        "text = [' '.join(f'w{i % 40}x{n}' for n in range(30)) for i in range(50)]",
        "vectors = [None if i == 2 else [i * i, 0] for i in range(50)]",
        "text[1] = None",
        "rows = pa.table({'id': range(50), 'text': text,"
            + " 'v': pa.array(vectors, pa.list_(pa.float32(), 2))})",
        "lance.write_dataset(rows, path, max_rows_per_file=20)");
    table.create("copies", "text", "minhash").execute();
    table.create("near", "v", "ivf_flat").option("num_partitions", 1).execute();
    String name = "lake.`" + path + "`";

    Dataset<Row> copies =
        SPARK.sql(
            "SELECT * FROM lance_neighbours(?, 'copies', queries => ?, text_column => 'text',"
                + " max_distance => 0.1, exclude_self => true) WHERE id < 4 OR id = 42",
            new Object[] {name, name});
    assertThat(copies.columns()).containsExactly("id", "text", "v", "neighbour");
    assertThat(shown(copies)).containsExactlyInAnyOrder("0>40", "1>null", "2>42", "3>43", "42>2");
    // Only the queries that the statement wants are read and searched for.
    assertThat(copies.select("id", "neighbour").queryExecution().executedPlan().toString())
        .containsPattern("\\[id#\\d+L, text#\\d+, _rowid#\\d+L\\] .*pushed filters: .*id = 42");
    assertThat(shown(copies.where("neighbour.id > 41 OR text IS NULL").where("v[0] <> 9")))
        .containsExactly("1>null");

    // The queries' row ids are those of the version before the compaction.
    Dataset<Row> first = SPARK.table(name).where("id < 5");
    python("table().delete('id = 0')", "table().optimize.compact_files()");
    Search two = Search.neighbours("near").limit(2).select("id").option("max_distance", 64);
    assertThat(shown(table.joinNeighboursExcludingSelf(first, "v", two)))
        .containsExactly("0>1", "1>0", "1>3", "2>null", "3>4", "3>1", "4>3");

    Dataset<Row> foreign = SPARK.sql("SELECT 'a' AS text, array(1, 2, 3) AS v, 1L AS _rowid");
    assertThatThrownBy(() -> table.joinNeighboursExcludingSelf(foreign, "v", two))
        .hasMessageContaining("must be read from the table");
    assertThatThrownBy(() -> table.joinNeighbours(foreign, "v", two))
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContaining("dimension 3");
    assertThatThrownBy(() -> table.joinNeighbours(foreign, "text", two))
        .hasMessageContaining("takes a vector");
    assertThatThrownBy(() -> table.joinNeighbours(first, "v", Search.neighbours("copies")))
        .hasMessageContaining("takes a text");
    assertThatThrownBy(() -> table.joinNeighbours(first, "v", Search.neighbours("far")))
        .isInstanceOf(NotFoundException.class);
    assertThatThrownBy(() -> table.joinNeighbours(first, "v", two.option("metric", "dot")))
        .hasMessageContaining("not by dot");
    assertThatThrownBy(() -> table.joinNeighbours(first, "v", two.limit(100_001)))
        .hasMessageContaining("100");
    Dataset<Row> ragged = first.selectExpr("id", "IF(id = 4, slice(v, 1, 1), v) AS v");
    assertThatThrownBy(table.joinNeighbours(ragged, "v", two)::collectAsList)
        .hasMessageContainingAll("row 4 of the queries' partition 0 (id=4)", "dimension 1");
  }
}
