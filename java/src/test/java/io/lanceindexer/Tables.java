package io.lanceindexer;

import io.lanceindexer.testing.Pylance;
import java.nio.file.Path;
import java.util.List;

/** Writes tables and reads indexes with stock Lance. */
public final class Tables {
  public static final int ROWS = 2000;
  public static final IndexConfig BY_ID = IndexConfig.of("by_id", "id", "btree");

  private static final String ROWS_FROM =
      String.join(
          "\n",
          "def rows(start, count):",
          "    ids = [start + i * 7919 % count for i in range(count)]",
          "    return pa.table({",
          "        'id': ids,",
          "        'label': [None if i % 7 == 0 else f'é{i % 50}' for i in ids],",
          "        'text': [f'word{i % 13} other{i % 101}' for i in ids]})",
          "");

  private Tables() {}

  /** Four fragments. `id` holds each number below {@link #ROWS} once, out of order. */
  public static String events(Path folder) {
    return events(folder, ROWS);
  }

  static String events(Path folder, int rows) {
    String uri = folder.resolve("events.lance").toString();
    Pylance.run(
        ROWS_FROM
            + "n = int(sys.argv[2])\n"
            + "lance.write_dataset(rows(0, n), sys.argv[1], max_rows_per_file=n // 4)",
        uri,
        rows);
    return uri;
  }

  /** One fragment with the column `value`, from a pyarrow expression. */
  static String ofValues(Path folder, String array) {
    String uri = folder.resolve("values.lance").toString();
    Pylance.run(
        "from decimal import Decimal\n"
            + ("lance.write_dataset(pa.table({'value': " + array + "}), sys.argv[1])"),
        uri);
    return uri;
  }

  public static void append(String uri, int count) {
    Pylance.run(
        ROWS_FROM
            + "start = lance.dataset(sys.argv[1]).count_rows()\n"
            + "lance.write_dataset(rows(start, int(sys.argv[2])), sys.argv[1], mode='append')",
        uri,
        count);
  }

  /** Replaces every fragment, which leaves no segment of a running build valid. */
  public static void compact(String uri) {
    Pylance.run("lance.dataset(sys.argv[1]).optimize.compact_files()", uri);
  }

  public static List<String> indexNames(String uri) {
    String script = "for index in lance.dataset(sys.argv[1]).describe_indices(): print(index.name)";
    return List.of(Pylance.run(script, uri).lines().toArray(String[]::new));
  }

  /** Requires that an index covers the table, and answers each filter as a scan does. */
  public static void assertEqualsScan(String uri, String index, String... filters) {
    Pylance.run(
        String.join(
            "\n",
            "table, name = lance.dataset(sys.argv[1]), sys.argv[2]",
            "assert table.stats.index_stats(name)['num_unindexed_rows'] == 0",
            "for where in sys.argv[3].split(';'):",
            "    scans = [table.scanner(columns=[], with_row_id=True, filter=where,",
            "                           use_scalar_index=use) for use in (True, False)]",
            "    assert name in scans[0].explain_plan(), where",
            "    found, expected = (sorted(s.to_table()['_rowid'].to_pylist()) for s in scans)",
            "    assert expected and found == expected, (where, found, expected)"),
        uri,
        index,
        String.join(";", filters));
  }

  public static void assertByIdEqualsScan(String uri) {
    assertEqualsScan(uri, "by_id", "id = 0", "id >= 1990", "id > 400 AND id < 1300");
  }
}
