package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.List;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.functions;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** With all partitions of an exact index probed, APPROX must give what Spark's EXACT gives. */
class NearestByTest extends SparkTestBase {
  private static final String L2 = " APPROX NEAREST 4 BY DISTANCE vector_l2_distance(q.e, d.v)";
  private static final String PLAIN = "SELECT n, id FROM asked q JOIN $T d" + L2;

  private final SparkSession session = SPARK.newSession();

  /** Among the rows are null and zero vectors, and among the queries one that holds a null. */
  @BeforeEach
  void writeVectors() {
    python(
        "import numpy as np",
        "values = np.random.default_rng(7).standard_normal((400, 4), 'float32').tolist()",
        "values[5], values[6], values[390], values[391] = None, [0] * 4, None, [0] * 4",
        "rows = pa.table({'id': range(400), 'year': [None if i % 9 == 0 else i % 5 for i in"
            + " range(400)], 'v': pa.array(values, pa.list_(pa.float32(), 4))})",
        "lance.write_dataset(rows.slice(0, 350), path, max_rows_per_file=100)",
        "for metric in ('l2', 'cosine', 'dot'):",
        "    table().create_index('v', 'IVF_FLAT', f'by_{metric}', metric, num_partitions=3)",
        "lance.write_dataset(rows.slice(350), path, mode='append')",
        "table().delete('id % 11 = 0')");
    session.conf().set("spark.sql.shuffle.partitions", 1);
    session.conf().set("spark.lance_indexer.nearest.nprobes", 3);
    query(
            "SELECT * FROM VALUES (0, array(1F, 0F, -1F, 2F)), (1, NULL), (2, array(0.1F, 2F, 1F,"
                + " 0F)), (3, array(1F, NULL, 1F, 1F)), (4, array(-1F, -1F, 0.5F, 0F)) t(n, e)")
        .createOrReplaceTempView("asked");
  }

  private Dataset<Row> query(String statement) {
    return session.sql(statement.replace("$T", "lake.`" + path + "`"));
  }

  private static String planOf(Dataset<Row> rows) {
    return rows.queryExecution().executedPlan().toString();
  }

  private List<Row> assertEqualsExact(String statement, String inPlan) {
    Dataset<Row> approximate = query(statement);
    Dataset<Row> exact = query(statement.replace("APPROX", "EXACT"));
    assertThat(planOf(approximate)).as(statement).contains(inPlan);
    assertThat(planOf(exact)).doesNotContain("join neighbours");
    assertThat(approximate.schema()).isEqualTo(exact.schema());
    List<Row> rows = approximate.collectAsList();
    assertThat(rows).as(statement).containsExactlyInAnyOrderElementsOf(exact.collectAsList());
    return rows;
  }

  @Test
  void anIndexGivesSparksOwnAnswer() {
    String l2 = "Lance index by_l2";
    assertThat(assertEqualsExact("SELECT * FROM asked q JOIN $T d" + L2, l2)).hasSize(12);
    String withZero = "(SELECT * FROM asked UNION ALL SELECT 5, array(0F, 0F, 0F, 0F))";
    assertThat(
            assertEqualsExact(
                "SELECT n, id, d._rowid FROM "
                    + withZero
                    + " q LEFT OUTER JOIN $T d APPROX NEAREST 100 BY SIMILARITY"
                    + " vector_cosine_similarity(d.v, q.e)",
                "Lance index by_cosine"))
        .hasSize(303);
    assertEqualsExact(
        "SELECT q.id, d.id FROM (SELECT * FROM $T WHERE id BETWEEN 7 AND 30) q JOIN $T d APPROX"
            + " NEAREST 3 BY SIMILARITY vector_inner_product(q.v, d.v) WHERE d.year > 1",
        "Lance index by_dot");
    assertEqualsExact(
        "SELECT q.id, d.id FROM $T q LEFT JOIN $T d"
            + L2.replace("q.e", "q.v")
            + " WHERE q.id IN (5, 8) AND (d.year > 1 OR d.id IS NULL)",
        "pushed filters: [id IN (5, 8)]");
    assertEqualsExact(
        "WITH d AS (SELECT id + 1 AS next, 7 AS seven, coalesce(year, -1) AS y, v FROM $T WHERE"
            + " year IS NULL OR year >= 1 + 2L) SELECT n, next, seven, y FROM asked q LEFT JOIN d"
            + L2,
        l2);
    assertEqualsExact(PLAIN.replace("$T", "$T VERSION AS OF 4"), l2);
    assertEqualsExact(
        "SELECT id FROM $T WHERE id IN (SELECT d.id FROM (SELECT 1) q JOIN $T d"
            + L2.replace("q.e", "array(1F, 2F, 0F, -1F)")
            + ")",
        l2);
    session.conf().set("spark.lance_indexer.nearest.nprobes", 1);
    query("CREATE TEMPORARY VIEW few AS SELECT v, id FROM $T WHERE id IN (1, 2, 3)");
    assertThat(assertEqualsExact("SELECT count(*) FROM asked q JOIN few d" + L2, l2))
        .extracting(row -> row.getLong(0))
        .containsExactly(9L);

    Dataset<Row> docs = query("SELECT * FROM $T");
    Dataset<Row> asked = session.table("asked");
    Dataset<Row> joined =
        asked.nearestByJoin(
            docs,
            functions.call_function("vector_l2_distance", asked.col("e"), docs.col("v")),
            4,
            "approx",
            "distance");
    Dataset<Row> ids = joined.select(asked.col("n"), docs.col("id"));
    assertThat(planOf(ids)).contains(l2);
    assertThat(ids.join(ids, "n").count()).isEqualTo(3 * 4 * 4);

    // The filter shows only after the analysis that it must stay with Spark.
    assertEqualsExact(PLAIN.replace("$T", "(SELECT * FROM $T WHERE hash(id) > 0)"), "min_by");
    for (String other :
        List.of(
            PLAIN.replace("DISTANCE", "SIMILARITY"),
            PLAIN.replace("d.v", "reverse(d.v)"),
            PLAIN.replace("$T", "(SELECT * FROM $T LIMIT 50)"),
            PLAIN.replace("$T", "(SELECT * FROM $T UNION ALL SELECT * FROM $T)"),
            PLAIN.replace("$T", "$T VERSION AS OF 1"),
            PLAIN.replace("$T", "$T WITH (version = 1)"))) {
      assertThat(query(other).queryExecution().analyzed().toString())
          .as(other)
          .doesNotContain("IndexedNearestJoin");
    }

    String shortOnes = PLAIN.replace("asked", "(SELECT 1 AS n, array(1F, 2F) AS e)");
    assertThatThrownBy(() -> query(shortOnes)).hasMessageContaining("dimension 2");
    Dataset<Row> notANumber =
        query(
            PLAIN.replace(
                "asked",
                "(SELECT n, IF(n = 2, array_repeat(float('nan'), 4), e) AS e FROM asked)"));
    assertThatThrownBy(notANumber::collectAsList).hasMessageContainingAll("(n=2)", "NaN");
    session.conf().set("spark.lance_indexer.nearest.refine_factor", 100_000);
    assertThatThrownBy(() -> query(PLAIN)).hasMessageContaining("the limit times refine_factor");
  }
}
