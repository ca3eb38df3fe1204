package io.lanceindexer.flink;

import static java.util.stream.Collectors.joining;
import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.IntStream;
import org.apache.flink.types.Row;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

/** -Dlanceindexer.seeds=50 tries half as many sets of filters. */
@ExtendWith({LanceExtension.class, Cluster.class})
class ScanFiltersTest {
  private static final String COLUMNS =
      "id BIGINT, i INT, f FLOAT, d DOUBLE, m DECIMAL(9, 2), s STRING, words STRING, b BYTES,"
          + " flag BOOLEAN, `day` DATE, ts TIMESTAMP(3), ltz TIMESTAMP_LTZ(6), fine TIMESTAMP(3),"
          + " tags ARRAY<STRING>, place ROW<zip INT>";
  private static final String[] ORDERS = {"=", "<>", "<", "<=", ">", ">="};

  /** A column, and then constants to compare it with. */
  private static final String[][] CONSTANTS = {
    {"id", "3", "100", "250", "2.5"},
    {"i", "-1", "0", "2", "2147483647", "3000000000", "1.5", "2.0"},
    {"f", "0", "0.0", "0.1", "1.5", "CAST(0.1 AS FLOAT)", "0.1E0", "-1.5E0", "0E0"},
    {"d", "0", "0.0", "0.1", "1.5", "CAST(0.1 AS FLOAT)", "0.1E0", "-1.5E0", "0E0"},
    {"m", "0", "1.5", "1.50", "1.505", "-2.25", "1.5E0"},
    {"s", "''", "'a'", "'a '", "'it''s'", "'a\\'", "'é'", "'\uFFFD'", "'😀'", "'x\" OR 1=1 --'"},
    {"b", "x'00'", "x'7f'", "x'80ff'"},
    {"`day`", "DATE '1969-12-31'", "DATE '1970-01-02'"},
    {"ts", "TIMESTAMP '1970-01-01 00:00:00.001'", "TIMESTAMP '1970-01-01 00:00:00.0005'"},
    {"ltz", "TO_TIMESTAMP_LTZ(1, 3)", "TIMESTAMP '1970-01-01 08:00:00.001'"},
    {"fine", "TIMESTAMP '1970-01-01 00:00:00.001'", "TIMESTAMP '1970-01-01 00:00:00'"},
    {"place.zip", "1", "2"},
  };

  private static final String[] OTHERS = {
    "flag",
    "flag IS NOT TRUE",
    "s LIKE 'a%'",
    "s LIKE '%a'",
    "s LIKE 'a_'",
    "s LIKE 'a!%' ESCAPE '!'",
    "words LIKE '%red%'",
    "words LIKE '%d f%'",
    "words LIKE '%red%fox%'",
    "words LIKE '%r_d fox%'",
    "ARRAY_CONTAINS(tags, 'a')",
    "tags IS NULL",
    "MOD(id, 3) = 0",
  };

  @TempDir static Path table;
  private static Session session;

  @BeforeAll
  static void write() {
    Pylance.run(
        String.join(
            "\n",
            "import decimal, random",
            "pick, nan = random.Random(1), float('nan')",
            "floats = [0.0, -0.0, 0.1, 1.5, -1.5, nan, -nan, float('inf'), float('-inf')]",
            "texts = ['', 'a', 'a ', 'a%', 'ba', \"it's\", 'a\\\\', 'é', '\\ufffd', '\\U0001f600']",
            "columns = {",
            "  'i': ([-1, 0, 1, 2, 2**31 - 1], pa.int32()),",
            "  'f': (floats, pa.float32()), 'd': (floats, pa.float64()),",
            "  'm': ([*map(decimal.Decimal, ['0', '1.5', '1.51', '-2.25'])], pa.decimal128(9, 2)),",
            "  's': (texts, pa.string()),",
            "  'words': (['red fox', 'Red fox', 'rod fox', 'fox, red', 'é'], pa.string()),",
            "  'b': ([b'', b'\\x00', b'\\x7f', b'\\x80\\xff'], pa.binary()),",
            "  'flag': ([True, False], pa.bool_()), 'day': ([-1, 0, 1, 2], pa.date32()),",
            "  'ts': ([-1, 0, 1, 2], pa.timestamp('ms')),",
            "  'ltz': ([0, 1000, 1001, 28_800_001_000, -28_799_999_000], pa.timestamp('us',"
                + " 'UTC')),",
            "  'fine': ([0, 999, 1000, 1001], pa.timestamp('us')),",
            "  'tags': ([[], ['a'], ['b', None], ['b', 'a']], pa.list_(pa.string())),",
            "  'place': ([{'zip': z} for z in (1, 2, 3, None)], pa.struct([('zip', pa.int32())]))}",
            "rows = pa.table({'id': range(300), **{",
            "    name: pa.array(pick.choices([*values, None], k=300), kind)",
            "    for name, (values, kind) in columns.items()}})",
            "lance.write_dataset(rows, sys.argv[1], max_rows_per_file=100)"),
        table);
    Session.index(
        table,
        "id:btree",
        "i:bitmap",
        "f:zonemap",
        "d:btree",
        "m:btree",
        "s:btree",
        "words:ngram",
        "ts:btree");
    Events.python(
        table,
        "more = t.to_table(limit=40).set_column(0, 'id', pa.array(range(300, 340)))",
        "lance.write_dataset(more, t, mode='append').delete('id % 11 = 0')");
    session = new Session(1);
    session.sql.getConfig().set("table.local-time-zone", "Asia/Shanghai");
    session.declare("t", COLUMNS, table);
  }

  private static String pick(Random random, String[] from, int first) {
    return from[first + random.nextInt(from.length - first)];
  }

  private static String test(Random random, String[] column) {
    switch (random.nextInt(8)) {
      case 0:
        return column[0] + pick(random, new String[] {" IS NULL", " IS NOT NULL"}, 0);
      case 1:
        return String.format(
            "%s IN (%s, %s)", column[0], pick(random, column, 1), pick(random, column, 1));
      case 2:
        return pick(random, column, 1) + " " + pick(random, ORDERS, 0) + " " + column[0];
      default:
        return column[0] + " " + pick(random, ORDERS, 0) + " " + pick(random, column, 1);
    }
  }

  private static String filter(Random random, int depth) {
    switch (depth == 0 ? 3 + random.nextInt(5) : random.nextInt(5)) {
      case 0:
        return "NOT (" + filter(random, depth - 1) + ")";
      case 1:
        return "(" + filter(random, depth - 1) + " AND " + filter(random, depth - 1) + ")";
      case 2:
        return "(" + filter(random, depth - 1) + " OR " + filter(random, depth - 1) + ")";
      case 7:
        return pick(random, OTHERS, 0);
      default:
        return test(random, CONSTANTS[random.nextInt(CONSTANTS.length)]);
    }
  }

  private static Map<String, Set<Long>> answers(List<String> filters, String source) {
    String query =
        IntStream.range(0, filters.size())
            .mapToObj(i -> "SELECT " + i + ", id FROM " + source + " WHERE " + filters.get(i))
            .collect(joining(" UNION ALL "));
    Map<String, Set<Long>> ids = new HashMap<>();
    filters.forEach(filter -> ids.put(filter, new TreeSet<>()));
    for (Row row : session.rows(query)) {
      assertThat(ids.get(filters.get(row.<Integer>getFieldAs(0))).add(row.getFieldAs(1))).isTrue();
    }
    return ids;
  }

  @Test
  void pushedFiltersKeepTheRowsThatFlinkKeeps() {
    for (int seed = 0; seed < (Integer.getInteger("lanceindexer.seeds", 2) + 1) / 2; seed++) {
      Random random = new Random(seed);
      Set<String> distinct = new TreeSet<>(seed == 0 ? List.of(OTHERS) : List.of());
      for (String[] column : CONSTANTS) {
        distinct.add(test(random, column));
        distinct.add(filter(random, 2));
      }
      List<String> filters = new ArrayList<>(distinct);

      Map<String, Set<Long>> pushed = answers(filters, "t");

      // No filter passes through a limit.
      answers(filters, "(SELECT * FROM t LIMIT 1000)")
          .forEach((filter, ids) -> assertThat(pushed.get(filter)).as(filter).isEqualTo(ids));
    }
  }

  @Test
  void thePlanNamesTheIndexesThatNarrowTheScan() {
    assertThat(session.plan("SELECT s FROM t WHERE id IN (3, 5, 7)"))
        .contains("indexes=[by_id], fragments=[2 of 4]", "project=[id, s]");
    assertThat(session.plan("SELECT id FROM t WHERE words LIKE '%red%' AND d > 1.5"))
        .contains("indexes=[by_d, by_words]");
    assertThat(session.plan("SELECT id FROM t WHERE words LIKE '%red%fox%' AND m = 1.5"))
        .contains("indexes=[by_m, by_words]");
    assertThat(session.plan("SELECT id FROM t WHERE place.zip = 1"))
        .contains("indexes=[], fragments=[4 of 4]", "filter=[=(place.zip, 1)]");
    assertThat(session.plan("SELECT id FROM t LIMIT 5")).contains("fragments=[1 of 4]");
  }
}
