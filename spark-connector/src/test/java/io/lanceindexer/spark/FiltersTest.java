package io.lanceindexer.spark;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.assertj.core.api.SoftAssertions;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Filters and joins must give what Spark alone gives on the same rows in Parquet. */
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

  private static final String[] NEEDLES = {
    "",
    "a",
    "ab",
    "fox",
    "FOX",
    "red fox",
    "d\\u0000f",
    "café",
    "CAFE",
    "日本語",
    "100%",
    "a_b",
    "a\\\\b",
    "it\\'s",
    "😀",
    "...",
    "x\\ny",
    "owl"
  };
  private static final String[] PATTERNS = {
    "'%red%fox%'", "'%r_d%'", "'red%fox'", "'%100\\\\%%'", "'%a\\\\_b%'", "'%a\\\\\\\\b%'",
    "'%100!%%' ESCAPE '!'", "'%a\\\\b%' ESCAPE '!'", "'_ed fox%'", "'%日_語%'", "'%x_y%'", "'%%'"
  };

  /** A list, and then literals for its items. */
  private static final String[][] LISTS = {
    {"labels", "1", "2", "3", "4294967297", "CAST(NULL AS BIGINT)"},
    {"tags", "''", "'a'", "'it\\'s'", "'A'", "CAST(NULL AS STRING)"},
    {"weights", "0D", "-0D", "1.5D", "double('NaN')"},
  };

  private static final String[] JSON_TYPES = {"STRING", "INT", "BIGINT", "DOUBLE", "BOOLEAN"};
  private static final String[] JSON_LITERALS = {
    "0", "1", "-1", "2", "4294967297", "1.5D", "-0.0D", "'1'", "'01'", "'10'", "'x'", "'true'"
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
        "texts += ['red fox', 'Red Fox!', 'red\\0fox', 'the café', '日本語', '100%', '1000', 'a_b',",
        "          'a\\\\b', 'axb', '...', 'x\\ny']",
        "import json",
        "keys = {'n': [-1, 0, 1, 2, 10, 2**32 + 1], 'x': [1.5, -1.5, 0.0, -0.0, 1, 2, 1e-5, 1e20],",
        "        's': ['', '1', '01', '10', 'x', 'true'], 'b': [True, False]}",
        "def document(*odd):",
        "  return json.dumps({key: rng.choice([*values, None, *odd])",
        "                     for key, values in keys.items() if rng.random() < 0.9})",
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
        "  'labels': (pa.list_(pa.int64()), [[], [1], [1, 2], [None], [None, 2], [2**32 + 1]]),",
        "  'tags': (pa.large_list(pa.string()), [[], [''], ['a', \"it's\"], [None], ['A', None]]),",
        "  'weights': (pa.list_(pa.float64()), [[0.0], [-0.0], [nan], [1.5, None]]),",
        "}",
        "drawn = {name: pa.array(rng.choices([*values, None], k=200), kind)",
        "         for name, (kind, values) in kinds.items()}",
        "docs = [*(document() for _ in range(146)), None, '{}', '7', '[1]',",
        "        *(document({}, [1], '1.5', 1.5, ' 2', True) for _ in range(50))]",
        "rows = pa.table({'id': range(200), **drawn, 'doc': pa.array(docs, pa.json_())})",
        "lance.write_dataset(rows[:150], path, max_rows_per_file=50)",
        "from lance.indices import IndexConfig",
        "kind, text = '" + kind + "', \"`it's 100%`\"",
        "hashed = [text, 'd', 'f', 'n', 'day', 'at', 'wall', 'fine', 'bytes', 's.`x.y`']",
        "columns = {'bloomfilter': hashed, 'ngram': [text], 'fm': [text, 'bytes'],",
        "           'labellist': ['labels', 'tags', 'weights'], 'json': [], 'minhashlsh': [text]}",
        "options = {'zonemap': {'rows_per_zone': 2}, 'bloomfilter': {'number_of_items': 2}}",
        "for name in columns.get(kind, [*hashed, 'money', 'flag']):",
        "  table().create_scalar_index(name, IndexConfig(kind, options.get(kind, {})))",
        "for key in keys if kind == 'json' else ():",
        "  held = {'target_data_type': 'Float64'} if key == 'x' else {}",
        "  config = IndexConfig(kind, {'path': key, 'target_index_type': 'btree', **held})",
        "  table().create_scalar_index('doc', config, name=key)",
        "table().insert(rows[150:])",
        "table().delete('id % 17 = 0')",
        "import pyarrow.parquet",
        "for name, seen in {'fine': pa.timestamp('us', 'UTC'), 'doc': pa.string()}.items():",
        "  cut = rows[name].cast(seen, safe=False)",
        "  rows = rows.set_column(rows.schema.get_field_index(name), name, cut)",
        "live = rows.filter([row % 17 > 0 for row in range(200)])",
        "pyarrow.parquet.write_table(live, path + '.parquet')");
  }

  private String any(String... choices) {
    return choices[random.nextInt(choices.length)];
  }

  private String literal(String[] column) {
    return column[1 + random.nextInt(column.length - 1)];
  }

  private String substring() {
    return random.nextInt(3) == 0
        ? TEXT + " LIKE " + any(PATTERNS)
        : any("contains", "contains", "endswith") + "(" + TEXT + ", '" + any(NEEDLES) + "')";
  }

  private String label() {
    String[] list = LISTS[random.nextInt(LISTS.length)];
    String two = "array(" + literal(list) + ", " + literal(list) + ")";
    return any(
        "array_contains(" + list[0] + ", " + literal(list) + ")",
        "arrays_overlap(" + list[0] + ", " + two + ")",
        "arrays_overlap(" + two + ", " + list[0] + ")");
  }

  private String jsonKey() {
    String key = any("n", "x", "s", "b");
    String type = any(JSON_TYPES);
    String text = "get_json_object(doc, '$." + key + "')";
    String variant = "try_variant_get(parse_json(doc), '$." + key + "', '" + type + "')";
    String typed =
        any(
            "CAST(" + text + " AS " + type + ")",
            "from_json(doc, '" + key + " " + type + "')." + key,
            SPARK.version().startsWith("3.") ? "try_cast(" + text + " AS " + type + ")" : variant);
    String subject = type.equals("BOOLEAN") ? text : any(text, typed);
    String operator = " " + any(OPERATORS) + " ";
    return any(
        subject + operator + any(JSON_LITERALS),
        any(JSON_LITERALS) + operator + subject,
        subject + " IN (" + any(JSON_LITERALS) + ", " + any(JSON_LITERALS) + ")",
        type.equals("BOOLEAN") ? typed : subject + " = " + any(JSON_LITERALS));
  }

  /** Mostly of the conditions that {@code own} gives. */
  private String filter(int depth, Supplier<String> own) {
    switch (random.nextInt(depth == 0 ? 7 : 11)) {
      case 0:
        return comparison();
      case 7:
      case 8:
        return "NOT (" + filter(depth - 1, own) + ")";
      case 9:
        return "(" + filter(depth - 1, own) + " AND " + filter(depth - 1, own) + ")";
      case 10:
        return "(" + filter(depth - 1, own) + " OR " + filter(depth - 1, own) + ")";
      default:
        return own.get();
    }
  }

  private String comparison() {
    // Strings and floats have the most ways to go wrong.
    String[] column = COLUMNS[random.nextInt(random.nextInt(3) == 0 ? 3 : COLUMNS.length)];
    String operator = " " + any(OPERATORS) + " ";
    switch (random.nextInt(7)) {
      case 0:
        return column[0] + (random.nextBoolean() ? " IS NULL" : " IS NOT NULL");
      case 1:
        return column[0] + " IN (" + literal(column) + ", " + literal(column) + ")";
      case 2:
        return "startswith(" + TEXT + ", " + literal(COLUMNS[0]) + ")";
      case 3:
        return literal(column) + operator + column[0];
      default:
        return column[0] + operator + literal(column);
    }
  }

  @ParameterizedTest
  @CsvSource({
    "btree, 60, 12",
    "zonemap, 60, 3",
    "bitmap, 35, 3",
    "bloomfilter, 35, 3",
    "ngram, 40, 1",
    "fm, 40, 1",
    "minhashlsh, 16, 1",
    "labellist, 40, 1",
    "json, 70, 1"
  })
  void filtersAndJoinsEqualSparksOwn(String kind, int filters, int joins) {
    random.setSeed(kind.hashCode());
    writeAwkwardValues(kind);
    SparkSession session = SPARK.newSession();
    session.conf().set("spark.sql.session.timeZone", "America/Los_Angeles");
    // Compiling so many small queries would take most of the time.
    session.conf().set("spark.sql.codegen.wholeStage", false);
    session.conf().set("spark.sql.codegen.factoryMode", "NO_CODEGEN");
    session.conf().set("spark.sql.shuffle.partitions", 2);
    session.conf().set("spark.sql.parquet.datetimeRebaseModeInRead", "CORRECTED");
    // Parquet's own filters lose NaNs and zeros.
    session.conf().set("spark.sql.parquet.filterPushdown", false);
    if (kind.equals("json")) {
      // Spark's casts of the odd values would fail.
      session.conf().set("spark.sql.ansi.enabled", false);
    }
    Dataset<Row> rows = session.table("lake.`" + path + "`");
    Dataset<Row> parquet = session.read().parquet(path + ".parquet");

    SoftAssertions softly = new SoftAssertions();
    compareFilters(softly, rows, parquet, kind, filters);
    rows.createOrReplaceTempView("in_lance");
    parquet.createOrReplaceTempView("in_parquet");
    for (int i = 0; i < joins; i++) {
      String join =
          join(COLUMNS[i < 2 || joins == COLUMNS.length ? i : random.nextInt(COLUMNS.length)]);
      softly
          .assertThat(session.sql(join.replace("$T", "in_lance")).collectAsList())
          .as(join)
          .containsExactlyInAnyOrderElementsOf(
              session.sql(join.replace("$T", "in_parquet")).collectAsList());
    }
    softly.assertAll();
  }

  /** The keys are literals, which may have another type, or values of the column itself. */
  private String join(String[] column) {
    String keys =
        any(
            String.format(
                "SELECT explode(array(%s, %s, NULL)) AS k", literal(column), literal(column)),
            String.format("SELECT %s AS k FROM $T WHERE id BETWEEN 1 AND 4", column[0]));
    return String.format(
        any(
            "SELECT id FROM $T JOIN (%s) ON k = %s",
            "SELECT id FROM $T WHERE %2$s IN (%1$s)",
            "SELECT id FROM (%s) LEFT JOIN $T ON k = %s",
            "SELECT count(*) FROM (%s) LEFT ANTI JOIN $T ON k = %s"),
        keys,
        column[0]);
  }

  private void compareFilters(
      SoftAssertions softly, Dataset<Row> rows, Dataset<Row> parquet, String kind, int count) {
    Map<String, Supplier<String>> special =
        Map.of(
            "ngram",
            this::substring,
            "fm",
            this::substring,
            "labellist",
            this::label,
            "json",
            this::jsonKey);
    List<String> filters = new ArrayList<>();
    filters.add(TEXT + " LIKE 'a\\\\%%'");
    filters.add("d IN (-0.0D, 1D, 2D, 3D, 4D, 5D, 6D, 7D, 8D, 9D, 10D, 11D)");
    filters.add("NOT (s.`x.y` = 1)");
    filters.add("d > 1D");
    filters.add("NOT (f <= 0.1F)");
    filters.add("NOT contains(" + TEXT + ", 'a')");
    filters.add("contains(" + TEXT + ", '')");
    filters.add("NOT array_contains(labels, 1)");
    filters.add("try_cast(get_json_object(doc, '$.n') AS DOUBLE) > 1.5");
    filters.add(
        IntStream.range(0, 70).mapToObj(i -> "id = " + 2 * i).collect(Collectors.joining(" OR ")));
    if (!SPARK.version().startsWith("3.")) {
      filters.add(TEXT + " = 'a' COLLATE UTF8_LCASE");
      filters.add("contains(" + TEXT + ", 'FOX' COLLATE UTF8_LCASE)");
      filters.add("array_contains(tags, 'a' COLLATE UTF8_LCASE)");
    }
    while (filters.size() < count) {
      filters.add(filter(2, special.getOrDefault(kind, this::comparison)));
    }
    List<Row> truths =
        parquet.selectExpr("id", "array(" + String.join(", ", filters) + ")").collectAsList();

    int whollyPushed = 0;
    int served = 0;
    for (int i = 0; i < filters.size(); i++) {
      int at = i;
      Dataset<Row> passing = rows.where(filters.get(i)).select("id");
      softly
          .assertThat(ids(passing.collectAsList().stream()))
          .as(filters.get(i))
          .isEqualTo(ids(truths.stream().filter(r -> Boolean.TRUE.equals(r.getList(1).get(at)))));
      String plan = passing.queryExecution().executedPlan().toString();
      whollyPushed += plan.contains("BatchScan") && !plan.contains("Filter ") ? 1 : 0;
      served += plan.contains("BatchScan") && !plan.contains("Lance indexes: []") ? 1 : 0;
    }
    // Spark keeps every filter on JSON, and no filter reaches a minhash index.
    softly.assertThat(whollyPushed).isBetween(kind.equals("json") ? 5 : count / 3, count - 1);
    softly.assertThat(served).isGreaterThanOrEqualTo(kind.equals("minhashlsh") ? 0 : count / 8);
  }

  private static List<Long> ids(Stream<Row> rows) {
    return rows.map(row -> row.getLong(0)).sorted().collect(Collectors.toList());
  }
}
