package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Search;
import io.lanceindexer.TableSettings;
import io.lanceindexer.spark.internal.table.TableCache;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.junit.jupiter.api.Test;

class ReadTest extends SparkTestBase {
  /**
   * A value's Arrow type, the value in Python, its type in Spark, and the value as Spark prints.
   */
  private static final String[][] TYPES = {
    {"pa.bool_()", "True", "boolean", "true"},
    {"pa.int8()", "-128", "tinyint", "-128"},
    {"pa.uint8()", "255", "smallint", "255"},
    {"pa.uint16()", "65535", "int", "65535"},
    {"pa.uint32()", "2**32 - 1", "bigint", "4294967295"},
    {"pa.uint64()", "2**64 - 1", "decimal(20,0)", "18446744073709551615"},
    {"pa.float16()", "np.float16(1.5)", "float", "1.5"},
    {"pa.float64()", "-0.0", "double", "-0.0"},
    {"pa.decimal128(9, 2)", "Decimal('-1.25')", "decimal(9,2)", "-1.25"},
    {"pa.decimal256(30, 1)", "Decimal('7.5')", "decimal(30,1)", "7.5"},
    {"pa.decimal256(50, 1)", "Decimal('7.5')", "string", "7.5"},
    {"pa.string()", "'é'", "string", "é"},
    {"pa.large_string()", "'long'", "string", "long"},
    {"pa.dictionary(pa.int32(), pa.string())", "'coded'", "string", "coded"},
    {"pa.large_binary()", "b'ab'", "binary", "ab"},
    {"pa.binary(2)", "b'cd'", "binary", "cd"},
    {"pa.date32()", "-1", "date", "1969-12-31"},
    {"pa.date64()", "86400000", "date", "1970-01-02"},
    {"pa.time64('us')", "3600 * 10**6", "string", "01:00:00"},
    {"pa.timestamp('s')", "1", "timestamp_ntz", "1970-01-01 00:00:01"},
    {"pa.timestamp('ns', 'Asia/Tokyo')", "1999", "timestamp", "1970-01-01 00:00:00.000001"},
    {
      "pa.duration('ms')", "1500", "interval day to second", "INTERVAL '0 00:00:01.5' DAY TO SECOND"
    },
    {"pa.list_(pa.float32(), 2)", "[1, 2]", "array<float>", "[1.0, 2.0]"},
    {"pa.large_list(pa.string())", "['a', 'b']", "array<string>", "[a, b]"},
    {
      "pa.struct({'x': pa.uint8(), 'y': pa.string()})",
      "(1, 'z')",
      "struct<x:smallint,y:string>",
      "{1, z}"
    },
    {"pa.map_(pa.string(), pa.int32())", "[('k', 1)]", "map<string,int>", "{k -> 1}"},
    {"pa.json_()", "'[1]'", "string", "[1]"},
    {"pa.null()", "None", "void", null},
  };

  private String explain(String query) {
    return sql("EXPLAIN " + query).get(0).getString(0);
  }

  @Test
  void readsAndFindsEveryType() {
    List<String> columns = new ArrayList<>();
    List<String> types = new ArrayList<>();
    for (String[] type : TYPES) {
      columns.add("pa.array([None, " + type[1] + ", " + type[1] + "], " + type[0] + ")");
      types.add(type[2]);
    }
    python(
        "import numpy as np; from decimal import Decimal",
        "columns = [" + String.join(", ", columns) + "]",
        "rows = pa.table({f'c {i}': c for i, c in enumerate(columns)})",
        "rows = rows.append_column('words', pa.array(['a a', 'a b', 'c']))",
        "lance.write_dataset(rows, path, data_storage_version='2.2')",
        "table().create_scalar_index('words', 'INVERTED', name='w', remove_stop_words=False)");
    SparkSession session = SPARK.newSession();
    session.conf().set("spark.sql.session.timeZone", "UTC");
    Dataset<Row> read = session.table("lake.`" + path + "`").limit(2);
    Dataset<Row> found = IndexActions.on(session, path).search(Search.text("w", "a"));

    for (Dataset<Row> rows : List.of(read.drop("words"), found.drop("words", "_score"))) {
      assertThat(rows.schema().fields())
          .extracting(field -> field.dataType().catalogString())
          .isEqualTo(types);
      String[] casts = new String[TYPES.length];
      Arrays.setAll(casts, i -> "CAST(`c " + i + "` AS STRING)");
      List<Row> values = rows.selectExpr(casts).collectAsList();
      assertThat(values).hasSize(2);
      for (int i = 0; i < TYPES.length; i++) {
        assertThat(values.get(0).getString(i)).as(TYPES[i][0]).isNull();
        assertThat(values.get(1).getString(i)).as(TYPES[i][0]).isEqualTo(TYPES[i][3]);
      }
    }
  }

  @Test
  void startsTasksOnlyForTheFragmentsThatCanMatch() {
    write("pa.table({'id': range(2000), 'twice': range(0, 4000, 2)})", 2);
    python(
        "table().create_scalar_index('id', 'BTREE', name='by_id')",
        "table().insert(pa.table({'id': [777], 'twice': [-1]}))");
    SparkSession wide = SPARK.newSession();
    wide.conf().set("spark.sql.catalog.lake.workers", 64);
    AtomicInteger tasks = new AtomicInteger();
    TaskProbe.beforeEachTask(task -> tasks.incrementAndGet());

    assertThat(wide.sql("SELECT twice FROM lake.`" + path + "` WHERE id = 777").collectAsList())
        .extracting(row -> row.getLong(0))
        .containsExactlyInAnyOrder(1554L, -1L);
    assertThat(tasks.get()).isBetween(1, 2);
    assertThat(explain("SELECT twice FROM $T WHERE id = 777"))
        .contains("Lance indexes: [by_id], fragments: 2 of 1001")
        .doesNotContain("Filter (");
  }

  @Test
  void pushesColumnsLimitsAndCounts() {
    writeEvents();
    python("table().create_scalar_index('id', 'BTREE')", "table().delete('id < 10')");
    assertThat(sql("SELECT count(*), count(1) FROM $T").get(0).mkString(" "))
        .isEqualTo("1990 1990");
    assertThat(sql("SELECT count(*) FROM $T WHERE id < 600").get(0).getLong(0)).isEqualTo(590);
    assertThat(sql("SELECT count(*) FROM $T WHERE id < 0").get(0).get(0)).isEqualTo(0L);
    assertThat(sql("SELECT count(*) FROM $T WHERE id % 2 = 0").get(0).getLong(0)).isEqualTo(995);
    assertThat(sql("SELECT * FROM $T WHERE id < 0")).isEmpty();
    assertThat(sql("SELECT 1 FROM $T WHERE id >= 1000")).hasSize(1000);
    assertThat(sql("SELECT tags, id FROM $T LIMIT 3 OFFSET 2"))
        .extracting(row -> row.getLong(1))
        .containsExactly(12L, 13L, 14L);
    assertThat(explain("SELECT count(*) FROM $T WHERE id < 600")).contains("pushed count");
    assertThat(explain("SELECT label FROM $T LIMIT 3"))
        .contains("fragments: 1 of 4", "pushed limit: 3")
        .doesNotContain("vector");
    // The rows that the index leaves, at 16 bytes each.
    assertThat(explain("COST SELECT id FROM $T WHERE id > 1499")).contains("sizeInBytes=7.8 KiB");
    assertThat(explain("COST SELECT id FROM $T WHERE id = 700")).contains("sizeInBytes=16.0 B");
  }

  @Test
  void givesRowIdsOnlyWhenAsked() {
    write("pa.table({'id': range(4)})", 2);
    python("table().delete('id = 0')");
    assertThat(sql("SELECT * FROM $T").get(0).size()).isEqualTo(1);
    assertThat(sql("SELECT _rowid FROM $T"))
        .extracting(row -> row.getLong(0))
        .containsExactly(1L, 1L << 32, (1L << 32) + 1);
    assertThat(sql("SELECT a._rowid, b.id FROM $T a JOIN $T b ON a._rowid = b._rowid - 1"))
        .extracting(row -> row.mkString(" "))
        .containsExactly("4294967296 3");
    assertThat(sql("SELECT id FROM $T WHERE _rowid = 1 AND id > 0").get(0).getLong(0)).isEqualTo(1);
  }

  @Test
  void readsOneVersionInManyBatches() {
    write("pa.table({'s': [{'n': i, 'text': str(i)} for i in range(40000)]})", 20000);
    Dataset<Row> before = SPARK.table("lake.`" + path + "`");
    python("table().delete('s.n >= 5')");
    assertThat(before.selectExpr("sum(CAST(s.text AS BIGINT))").first().getLong(0))
        .isEqualTo(40000L * 39999 / 2);
    assertThat(sql("SELECT s.n FROM $T")).hasSize(5);
  }

  @Test
  void indexesATableWithBlobs() {
    write(
        "pa.table([[1], [b'x']], schema=pa.schema([('id', pa.int64()), pa.field('blob',"
            + " pa.large_binary(), metadata={'lance-encoding:blob': 'true'})]))",
        1);
    sql("CREATE INDEX i ON $T USING btree (id)");
    assertThat(sql("SELECT * FROM $T WHERE id = 1")).hasSize(1);
  }

  @Test
  void keepsAFewTablesOpenAndClosesNoneInUse() {
    writeEvents();
    TableSettings settings = TableSettings.of(path);
    DistributedIndexBuilder inUse = TableCache.acquire(settings, List.of());
    assertThat(TableCache.acquire(settings, List.of())).isSameAs(inUse);
    TableCache.release(inUse);
    List<DistributedIndexBuilder> others = new ArrayList<>();
    for (int i = 0; i < 2 * TableCache.CAPACITY; i++) {
      others.add(
          TableCache.acquire(
              settings.storageOptions(Map.of("aws_access_key_id", "" + i)), List.of()));
      TableCache.release(others.get(i));
    }
    for (int i = 0; i < TableCache.CAPACITY; i++) {
      assertThatThrownBy(others.get(i)::list).isInstanceOf(IllegalStateException.class);
      assertThat(others.get(TableCache.CAPACITY + i).list()).isEmpty();
    }
    assertThat(inUse.list()).isEmpty();
    TableCache.release(inUse);
    assertThatThrownBy(inUse::list).isInstanceOf(IllegalStateException.class);
  }
}
