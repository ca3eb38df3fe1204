package io.lanceindexer.spark;

import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.assertj.core.api.SoftAssertions;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** A filter must select the rows for which Spark itself, in a projection, finds it true. */
class FiltersTest extends SparkTestBase {
  private static final String[] OPERATORS = {"=", "<>", "<", "<=", ">", ">=", "<=>"};
  private static final String TEXT = "`it's 100%`";

  /** A column, and then literals for it. */
  private static final String[][] COLUMNS = {
    {TEXT, "''", "'a'", "'it\\'s'", "'\"'", "'`a`'", "'a%'", "'a_'", "'a\\\\'", "'\uFFFD'", "'😀'"},
    {"d", "0.0D", "-0.0D", "1.5D", "double('NaN')", "double('inf')", "double('-inf')"},
    {"f", "0.0F", "-0.0F", "0.1F", "0.1D", "float('NaN')", "float('-inf')"},
    {"n", "0", "-1", "255", "256", "1.5", "NULL"},
    {"money", "0", "1.25", "-1.25", "1.255", "1.2", "9999999.99"},
    {"day", "DATE'1969-12-31'", "DATE'1970-01-01'", "DATE'1500-03-01'", "TIMESTAMP'1970-01-01'"},
    {
      "at",
      "TIMESTAMP'1969-12-31 16:00'",
      "TIMESTAMP'1970-01-01 00:00:00.0005Z'",
      "DATE'1970-01-01'"
    },
    {"wall", "TIMESTAMP_NTZ'1970-01-01 00:00'", "TIMESTAMP'1970-01-01 00:00'"},
    {"fine", "TIMESTAMP'1970-01-01 00:00:00Z'", "TIMESTAMP'1970-01-01 00:00:00.000001Z'"},
    {"bytes", "X''", "X'00'", "X'7F'", "X'FF'"},
    {"flag", "true", "false"},
    {"s.`x.y`", "0", "1", "2"},
  };

  private final Random random = new Random();

  /** Puts an index of one kind on each column that Lance builds it for. */
  private void writeAwkwardValues(String kind) {
    python(
        "import random; from decimal import Decimal",
        "nan, inf, rng = float('nan'), float('inf'), random.Random(6)",
        "floats = [0.0, -0.0, 0.1, 1.5, -1.5, nan, -nan, inf, -inf]",
        "texts = ['', 'a', 'A', 'ab', \"it's\", '\"', '`a`', 'a%', 'a%b', 'a_', 'a\\\\', '\\ufffd',"
            + " '😀']",
        "kinds = {",
        "  \"it's 100%\": (pa.string(), texts),",
        "  'd': (pa.float64(), floats),",
        "  'f': (pa.float32(), floats),",
        "  'n': (pa.uint8(), [0, 1, 2, 255]),",
        "  'money': (pa.decimal128(9, 2), [*map(Decimal, ['0', '1.2', '1.25', '1.26', '-1.25'])]),",
        "  'day': (pa.date32(), [-171605, -171604, -1, 0, 1]),",
        "  'at': (pa.timestamp('ms', 'Asia/Tokyo'), [-1, 0, 1, 8 * 3600_000]),",
        "  'wall': (pa.timestamp('us'), [-1, 0, 1, 8 * 3600_000_000]),",
        "  'fine': (pa.timestamp('ns', 'UTC'), [-1, 0, 1, 1000, 1999]),",
        "  'bytes': (pa.binary(), [b'', b'\\0', b'\\x7f', b'\\x80', b'\\xff']),",
        "  'flag': (pa.bool_(), [True, False]),",
        "  's': (pa.struct({'x.y': pa.int32()}), [(0,), (1,), (2,), (None,)]),",
        "  'labels': (pa.list_(pa.int64()), [[], [1], [1, 2], [None]]),",
        "  'doc': (pa.json_(), ['{}', '{\"a\": 1}', '{\"a\": 2}']),",
        "}",
        "drawn = {name: pa.array(rng.choices([*values, None], k=200), kind)",
        "         for name, (kind, values) in kinds.items()}",
        "rows = pa.table({'id': range(200), **drawn})",
        "lance.write_dataset(rows[:150], path, max_rows_per_file=50)",
        "from lance.indices import IndexConfig",
        "kind, text = '" + kind + "', \"`it's 100%`\"",
        "hashed = [text, 'd', 'f', 'n', 'day', 'at', 'wall', 'fine', 'bytes', 's.`x.y`']",
        "columns = {'bloomfilter': hashed, 'ngram': [text], 'fm': [text, 'bytes'],",
        "           'labellist': ['labels'], 'json': ['doc'], 'minhashlsh': [text]}",
        "options = {'zonemap': {'rows_per_zone': 2},",
        "           'json': {'path': 'a', 'target_index_type': 'btree'}}",
        "for name in columns.get(kind, [*hashed, 'money', 'flag']):",
        "  table().create_scalar_index(name, IndexConfig(kind, options.get(kind, {})))",
        "table().insert(rows[150:])",
        "table().delete('id % 17 = 0')");
  }

  private String literal(String[] column) {
    return column[1 + random.nextInt(column.length - 1)];
  }

  private String filter(int depth) {
    // Strings and floats have the most ways to go wrong.
    String[] column = COLUMNS[random.nextInt(random.nextInt(3) == 0 ? 3 : COLUMNS.length)];
    String operator = " " + OPERATORS[random.nextInt(OPERATORS.length)] + " ";
    switch (random.nextInt(depth == 0 ? 7 : 11)) {
      case 0:
        return column[0] + (random.nextBoolean() ? " IS NULL" : " IS NOT NULL");
      case 1:
        return column[0] + " IN (" + literal(column) + ", " + literal(column) + ")";
      case 2:
        return "startswith(" + TEXT + ", " + literal(COLUMNS[0]) + ")";
      case 3:
        return literal(column) + operator + column[0];
      case 7:
      case 8:
        return "NOT (" + filter(depth - 1) + ")";
      case 9:
        return "(" + filter(depth - 1) + " AND " + filter(depth - 1) + ")";
      case 10:
        return "(" + filter(depth - 1) + " OR " + filter(depth - 1) + ")";
      default:
        return column[0] + operator + literal(column);
    }
  }

  @ParameterizedTest
  @CsvSource({
    "btree, 60",
    "zonemap, 60",
    "bitmap, 35",
    "bloomfilter, 35",
    "ngram, 16",
    "fm, 16",
    "minhashlsh, 16",
    "labellist, 16",
    "json, 16"
  })
  void pushedAndUnpushedFiltersAreEqual(String kind, int count) {
    random.setSeed(kind.hashCode());
    writeAwkwardValues(kind);
    SparkSession session = SPARK.newSession();
    session.conf().set("spark.sql.session.timeZone", "America/Los_Angeles");
    // Compiling so many small queries would take most of the time.
    session.conf().set("spark.sql.codegen.wholeStage", false);
    session.conf().set("spark.sql.codegen.factoryMode", "NO_CODEGEN");
    Dataset<Row> rows = session.table("lake.`" + path + "`");

    List<String> filters = new ArrayList<>();
    filters.add(TEXT + " LIKE 'a\\\\%%'");
    filters.add("d IN (-0.0D, 1D, 2D, 3D, 4D, 5D, 6D, 7D, 8D, 9D, 10D, 11D)");
    filters.add("NOT (s.`x.y` = 1)");
    filters.add("d > 1D");
    filters.add("NOT (f <= 0.1F)");
    filters.add("NOT contains(" + TEXT + ", 'a')");
    filters.add("contains(" + TEXT + ", '')");
    filters.add("NOT array_contains(labels, 1)");
    filters.add("get_json_object(doc, '$.a') > 1.5");
    filters.add(
        IntStream.range(0, 70).mapToObj(i -> "id = " + 2 * i).collect(Collectors.joining(" OR ")));
    if (!SPARK.version().startsWith("3.")) {
      filters.add(TEXT + " = 'a' COLLATE UTF8_LCASE");
    }
    while (filters.size() < count) {
      filters.add(filter(2));
    }
    List<Row> truths =
        rows.selectExpr("id", "array(" + String.join(", ", filters) + ")").collectAsList();

    SoftAssertions softly = new SoftAssertions();
    int whollyPushed = 0;
    for (int i = 0; i < filters.size(); i++) {
      int at = i;
      Dataset<Row> passing = rows.where(filters.get(i)).select("id");
      softly
          .assertThat(ids(passing.collectAsList().stream()))
          .as(filters.get(i))
          .isEqualTo(ids(truths.stream().filter(r -> Boolean.TRUE.equals(r.getList(1).get(at)))));
      String plan = passing.queryExecution().executedPlan().toString();
      whollyPushed += plan.contains("BatchScan") && !plan.contains("Filter ") ? 1 : 0;
    }
    softly.assertThat(whollyPushed).isBetween(count / 3, count - 1);
    softly.assertAll();
  }

  private static List<Long> ids(Stream<Row> rows) {
    return rows.map(row -> row.getLong(0)).sorted().collect(Collectors.toList());
  }
}
