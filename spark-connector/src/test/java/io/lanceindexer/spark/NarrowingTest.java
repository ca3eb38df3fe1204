package io.lanceindexer.spark;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Encoders;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.RowFactory;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.api.java.UDF1;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;
import org.assertj.core.api.SoftAssertions;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** How many rows reach Spark, and which indexes the plan names, under Spark's default settings. */
class NarrowingTest extends SparkTestBase {
  private static final int ROWS = 2000;
  private static final String KEYS = "(VALUES (5L), (1700L), (1700L), (NULL), (-1L)) AS keys(k)";
  private static final AtomicInteger CALLS = new AtomicInteger();

  private final SparkSession session = SPARK.newSession();
  private final SoftAssertions softly = new SoftAssertions();

  @BeforeEach
  void writeTable() {
    python(
        "import json; from lance.indices import IndexConfig",
        "ids = range(" + ROWS + ")",
        "docs = [json.dumps({'n': i, 'x': i / 4, 's': f's{i}', 'b': i == 5}) for i in ids]",
        "lance.write_dataset(pa.table({",
        "  'id': ids, 'small': pa.array(ids, pa.int32()), 'real': [i / 2 for i in ids], 'plain':"
            + " ids,",
        "  's': [{'name': f'n{i}'} for i in ids], 'tags': [[f't{i}', None] for i in ids],",
        "  'text': [f'row{i:04}z 100%' for i in ids], 'code': [f'<{i}> 100%' for i in ids],",
        "  'doc': pa.array(docs, pa.json_())}), path, max_rows_per_file=500)",
        "kinds = {'id': 'btree', 'small': 'btree', 'real': 'btree', 's.name': 'bitmap',",
        "         'tags': 'labellist', 'text': 'ngram', 'code': 'fm'}",
        "for name, kind in kinds.items():",
        "  table().create_scalar_index(name, IndexConfig(kind, {}), name='by_' + name)",
        "for key in 'nxsb':",
        "  config = IndexConfig('json', {'path': key, 'target_index_type': 'btree'})",
        "  table().create_scalar_index('doc', config, name='by_' + key)");
    session.table("lake.`" + path + "`").createOrReplaceTempView("t");
  }

  @AfterEach
  void assertAll() {
    softly.assertAll();
  }

  /** Runs a query of one column, and gives its plan. */
  private String check(String query, String values, long rowsRead) {
    List<TaskContext> tasks = new CopyOnWriteArrayList<>();
    TaskProbe.beforeEachTask(tasks::add);
    Dataset<Row> result = session.sql(query);
    String plan = result.queryExecution().executedPlan().toString();
    softly
        .assertThat(
            result.collectAsList().stream()
                .map(row -> String.valueOf(row.get(0)))
                .sorted()
                .collect(Collectors.joining(" ")))
        .as(query)
        .isEqualTo(values);
    await(() -> TaskProbe.running() == 0);
    softly
        .assertThat(
            tasks.stream().mapToLong(t -> t.taskMetrics().inputMetrics().recordsRead()).sum())
        .as("rows read by %s%n%s", query, plan)
        .isEqualTo(rowsRead);
    return plan;
  }

  private void served(String filter, String index, String ids) {
    String plan = check("SELECT id FROM t WHERE " + filter, ids, ids.split(" ").length);
    softly.assertThat(plan).contains("Lance indexes: [" + index + "]");
  }

  private void pruned(String query, String index, String values, long rowsRead) {
    softly
        .assertThat(check(query, values, rowsRead))
        .contains("indexes for join keys: [" + index + "]");
  }

  @Test
  void filtersReadOnlyTheirRows() {
    served("contains(text, 'row1234z')", "by_text", "1234");
    served("TEXT LIKE '%row1234z 100\\\\%%'", "by_text", "1234");
    served("code LIKE '%<77>%'", "by_code", "77");
    served("code LIKE '%<77>%1_0%'", "by_code", "77");
    served("array_contains(Tags, 't5')", "by_tags", "5");
    served("arrays_overlap(tags, array('t5', NULL, 't6')) OR id = 7", "by_id, by_tags", "5 6 7");
    served("get_json_object(doc, '$.s') = 's5'", "by_s", "5");
    served("get_json_object(doc, '$.n') IN ('5', '6')", "by_n", "5 6");
    served("get_json_object(doc, \"$['n']\") BETWEEN 5 AND 6", "by_n", "5 6");
    served("CAST(get_json_object(doc, '$.x') AS DOUBLE) > 499.5", "by_x", "1999");
    served("CAST(get_json_object(doc, '$.b') AS BOOLEAN)", "by_b", "5");
    served("from_json(doc, 'n BIGINT, s STRING').n < 2", "by_n", "0 1");
    if (!SPARK.version().startsWith("3.")) {
      served("variant_get(parse_json(doc), '$.n', 'int') = 5", "by_n", "5");
    }
    softly
        .assertThat(check("SELECT count(*) FROM t WHERE array_contains(tags, 't5')", "1", 1))
        .contains("pushed count");
    served("id >= 0 AND contains(text, '100') AND small IS NOT NULL AND plain = 5", "", "5");
  }

  @Test
  void joinsReadOnlyTheirRows() {
    pruned("SELECT plain FROM t JOIN " + KEYS + " ON id = k", "by_id", "1700 1700 5", 2);
    pruned("SELECT plain FROM t WHERE id IN (SELECT k FROM " + KEYS + ")", "by_id", "1700 5", 2);
    pruned("SELECT id FROM " + KEYS + " JOIN t ON k = small AND plain < 9", "by_small", "5", 1);
    pruned("SELECT id FROM t JOIN (VALUES (4294967301L)) AS v(k) ON small = k", "by_small", "", 0);
    pruned("SELECT id FROM t JOIN (VALUES (-0D), (1D)) AS v(k) ON real = k", "by_real", "0 2", 2);
    pruned("SELECT id FROM t JOIN (VALUES ('n5')) AS v(k) ON s.name = k", "by_s.name", "5", 1);
    pruned(
        "SELECT b.plain FROM t a JOIN t b ON b.id = a.plain + 1 WHERE a.id = 5", "by_id", "6", 2);
    // Spark's own rule prunes this one first. The range counts as read.
    String own =
        "SELECT t.id FROM t JOIN (SELECT * FROM range(3) WHERE id * id = 1) r ON t.id = r.id";
    softly.assertThat(check(own, "1", 4).split("dynamicpruningexpression")).hasSizeLessThan(3);
    String outer = "SELECT plain FROM " + KEYS + " LEFT JOIN t ON id = k";
    pruned(outer, "by_id", "1700 1700 5 null null", 2);
    pruned("SELECT k FROM " + KEYS + " LEFT ANTI JOIN t ON id = k", "by_id", "-1 null", 2);

    // Spark does not know the size of an RDD. PySpark makes one of a local list.
    List<Row> keys = List.of(RowFactory.create(5L), RowFactory.create(6L));
    session
        .createDataFrame(
            JavaSparkContext.fromSparkContext(SPARK.sparkContext()).parallelize(keys, 1),
            StructType.fromDDL("k BIGINT"))
        .createOrReplaceTempView("unsized");
    // This claims to be deterministic, and is not.
    UDF1<Long, Long> drifting = key -> key + CALLS.getAndIncrement();
    session.udf().register("drifting", drifting, DataTypes.LongType);
    for (boolean adaptive : List.of(true, false)) {
      session.conf().set("spark.sql.adaptive.enabled", adaptive);
      session.conf().set("spark.sql.shuffle.partitions", adaptive ? 200 : 2);
      CALLS.set(0);
      pruned(
          "SELECT id FROM (SELECT drifting(k) d FROM unsized) LEFT JOIN t ON id = d",
          "by_id",
          "5 7",
          2);
      pruned("SELECT id FROM t JOIN unsized ON id = k", "by_id", "5 6", 2);
    }
  }

  @Test
  void otherJoinsReadAllThatTheyNeed() {
    String count = "SELECT count(id) FROM ";
    for (String rows :
        List.of(
            "t LEFT JOIN (VALUES (5L)) AS v(k) ON id = k",
            "t LEFT ANTI JOIN (VALUES (-1L)) AS v(k) ON id = k",
            "t FULL JOIN (VALUES (5L)) AS v(k) ON id = k")) {
      softly.assertThat(check(count + rows, "" + ROWS, ROWS)).doesNotContain("by_id");
    }
    check(count + "t JOIN " + KEYS + " ON plain = k", "3", ROWS);
    check(count + "t JOIN (VALUES (double('NaN')), (1D)) AS v(k) ON real = k", "1", ROWS);
    // An RDD may be of any size, so a small table is not worth a shuffle of it.
    JavaSparkContext context = JavaSparkContext.fromSparkContext(SPARK.sparkContext());
    session
        .createDataset(
            context.parallelize(List.of(5L), 1).union(context.parallelize(List.of(6L), 1)).rdd(),
            Encoders.LONG())
        .createOrReplaceTempView("unsized");
    softly
        .assertThat(check("SELECT id FROM t JOIN unsized ON id = value", "5 6", ROWS))
        .doesNotContain("RoundRobin");
    // Past the limit on keys, whether they are broadcast or shuffled. The range counts as read.
    String many = "(SELECT id - 99000 AS k FROM range(100002))";
    check(
        "SELECT /*+ BROADCAST(v) */ count(*) FROM t JOIN " + many + " v ON id = k", "1002", 102002);
    String unsized =
        "(SELECT explode(sequence(-99000L, last)) AS k FROM VALUES (1001L) AS v(last))";
    pruned(count + unsized + " LEFT JOIN t ON id = k", "by_id", "1002", ROWS);
  }
}
