package io.lanceindexer.flink;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.IndexConfig;
import io.lanceindexer.testing.Pylance;
import java.nio.file.Path;
import java.util.SplittableRandom;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.table.data.GenericArrayData;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.utils.LogicalTypeParser;

/** Rows that follow from their ids, and what stock Lance finds in a table of them. */
public final class Events {
  public static final int DIMENSION = 16;
  public static final RowType TYPE = rowType("id BIGINT, text STRING, vector ARRAY<FLOAT>");
  static final IndexConfig BY_ID = IndexConfig.of("by_id", "id", "btree");
  static final IndexConfig BY_TEXT = IndexConfig.of("by_text", "text", "fts");
  static final IndexConfig BY_VECTOR =
      IndexConfig.of("by_vector", "vector", "ivf_pq")
          .option("num_partitions", 4)
          .option("num_sub_vectors", 8);

  private Events() {}

  public static RowType rowType(String columns) {
    return (RowType) LogicalTypeParser.parse("ROW<" + columns + ">", Events.class.getClassLoader());
  }

  public static RowData row(long id) {
    SplittableRandom random = new SplittableRandom(id);
    float[] vector = new float[DIMENSION];
    int cluster = random.nextInt(DIMENSION);
    for (int i = 0; i < DIMENSION; i++) {
      vector[i] = (float) random.nextDouble() + (i == cluster ? 2 : 0);
    }
    String text = "red" + id % 7 + " green" + id % 31 + " blue" + random.nextInt(200);
    return GenericRowData.of(id, StringData.fromString(text), new GenericArrayData(vector));
  }

  static DataStream<RowData> rows(DataStream<Long> ids) {
    TypeInformation<RowData> type = InternalTypeInfo.of(TYPE);
    return ids.rebalance().map(Events::row, type);
  }

  static LanceSink sink(Path table) {
    return LanceSink.to(table.toString(), TYPE).vector("vector", DIMENSION);
  }

  /** Runs Python with the table open as {@code t}. */
  public static String python(Path table, String... lines) {
    return Pylance.run("t = lance.dataset(sys.argv[1])\n" + String.join("\n", lines), table);
  }

  public static long count(Path table) {
    return Long.parseLong(python(table, "print(t.count_rows())"));
  }

  public static long version(Path table) {
    return Long.parseLong(python(table, "print(t.version)"));
  }

  /** Takes away all that tells which files and versions made the table. */
  public static void compactAndClean(Path table) {
    python(
        table,
        "import datetime",
        "t.optimize.compact_files()",
        "t.cleanup_old_versions(datetime.timedelta(0))",
        "assert len(t.get_fragments()) == 1 and len(t.versions()) == 1");
  }

  /** Makes the manifests say that Lance 0.1 wrote them. */
  public static void pretendAnOldWriter(Path table) {
    python(
        table,
        "import pathlib",
        "release = lance.__version__.encode()",
        "for manifest in pathlib.Path(t.uri, '_versions').glob('*.manifest'):",
        "    old = b'0.1.'.ljust(len(release), b'1')",
        "    manifest.write_bytes(manifest.read_bytes().replace(release, old))");
  }

  public static void assertIds(Path table, LongStream expected) {
    String ids = python(table, "print(*sorted(t.to_table(columns=['id'])['id'].to_pylist()))");
    assertThat(ids).isEqualTo(expected.mapToObj(Long::toString).collect(Collectors.joining(" ")));
  }

  /** Whether the table has the index, and the index has every fragment. */
  static boolean isCovered(Path table, String index) {
    return python(
            table,
            "found = [i for i in t.describe_indices() if i.name == '" + index + "']",
            "covered = {f for i in found for s in i.segments for f in s.fragment_ids}",
            "print(bool(found) and covered == {f.fragment_id for f in t.get_fragments()})")
        .equals("True");
  }

  /** The table has the first rows once, and the three indexes answer for them. */
  static void assertAnswers(Path table, long rows) {
    assertIds(table, LongStream.range(0, rows));
    assertIndexEqualsScan(table, "id = 7", "id > 150", "id != 200");
    python(
        table,
        "hits = t.to_table(columns=['id', '_score'], full_text_query='red3', fast_search=True)",
        "assert sorted(hits['id'].to_pylist()) == list(range(3, t.count_rows(), 7))",
        "last = t.to_table(filter=f'id = {t.count_rows() - 1}').to_pylist()[0]",
        "near = {'column': 'vector', 'q': last['vector'], 'k': 1, 'refine_factor': 20}",
        "hit = t.to_table(columns=['id', '_distance'], nearest=near, fast_search=True)",
        "assert hit['id'].to_pylist() == [last['id']]");
  }

  static void assertIndexEqualsScan(Path table, String... filters) {
    for (String filter : filters) {
      Pylance.run(
          String.join(
              "\n",
              "t = lance.dataset(sys.argv[1])",
              "ask = lambda use: t.scanner(",
              "    columns=[], with_row_id=True, filter=sys.argv[2], use_scalar_index=use)",
              "assert 'ScalarIndexQuery' in ask(True).explain_plan()",
              "found, right = (sorted(ask(u).to_table()[0].to_pylist()) for u in (True, False))",
              "assert right and found == right, (sys.argv[2], len(found), len(right))"),
          table,
          filter);
    }
  }
}
