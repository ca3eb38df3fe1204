package io.lanceindexer.flink.internal.sink;

import static io.lanceindexer.flink.Events.python;
import static io.lanceindexer.flink.Events.rowType;
import static org.apache.flink.table.data.StringData.fromString;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.flink.Events;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import java.math.BigDecimal;
import java.nio.file.Path;
import java.time.LocalDateTime;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.GenericArrayData;
import org.apache.flink.table.data.GenericMapData;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.runtime.typeutils.RowDataSerializer;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.RowKind;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

@ExtendWith(LanceExtension.class)
class RowTypesTest {
  private static final String IMPORTS =
      "import datetime as dt, lance, pyarrow as pa, sys; from decimal import Decimal\n";

  /** A Flink type with a value, and both as pyarrow writes them. */
  private static final class Column {
    final String type;
    final Object value;
    final String arrowType;
    final String pythonValue;

    Column(String type, Object value, String arrowType, String pythonValue) {
      this.type = type;
      this.value = value;
      this.arrowType = arrowType;
      this.pythonValue = pythonValue;
    }
  }

  private static final List<Column> NATURAL =
      List.of(
          new Column("BOOLEAN", true, "pa.bool_()", "True"),
          new Column("TINYINT", (byte) -128, "pa.int8()", "-128"),
          new Column("SMALLINT", (short) -300, "pa.int16()", "-300"),
          new Column("INT", Integer.MIN_VALUE, "pa.int32()", "-2**31"),
          new Column("BIGINT", Long.MAX_VALUE, "pa.int64()", "2**63 - 1"),
          new Column("FLOAT", 1.5f, "pa.float32()", "1.5"),
          new Column("DOUBLE", -0.1, "pa.float64()", "-0.1"),
          new Column(
              "DECIMAL(5, 2)", decimal("-1.25", 5), "pa.decimal128(5, 2)", "Decimal('-1.25')"),
          new Column(
              "DECIMAL(38, 2)",
              decimal("1e35", 38),
              "pa.decimal128(38, 2)",
              "Decimal('1' + '0' * 35 + '.00')"),
          new Column("CHAR(2)", fromString("ab"), "pa.string()", "'ab'"),
          new Column("STRING", fromString("é😀 text"), "pa.string()", "'é😀 text'"),
          new Column("BYTES", new byte[] {0, -1}, "pa.binary()", "b'\\0\\xff'"),
          new Column("DATE", -1, "pa.date32()", "dt.date(1969, 12, 31)"),
          new Column("TIME(3)", 3_600_250, "pa.time32('ms')", "dt.time(1, 0, 0, 250000)"),
          new Column("TIMESTAMP(0)", time("1969-12-31T23:59:58"), "pa.timestamp('s')", "-2"),
          new Column("TIMESTAMP(3)", time("1970-01-01T00:00:01.5"), "pa.timestamp('ms')", "1500"),
          new Column(
              "TIMESTAMP(6)",
              time("9999-12-31T23:59:59.999999"),
              "pa.timestamp('us')",
              "dt.datetime.max"),
          new Column(
              "TIMESTAMP_LTZ(9)",
              time("1969-12-31T23:59:59.999999998"),
              "pa.timestamp('ns', 'UTC')",
              "-2"),
          new Column("INTERVAL DAY TO SECOND(3)", -1500L, "pa.duration('ms')", "-1500"),
          new Column("ARRAY<FLOAT>", array(1f, null), "pa.list_(pa.float32())", "[1, None]"),
          new Column("ARRAY<FLOAT>", floats(19), "pa.list_(pa.float32())", "list(range(19))"),
          new Column(
              "ARRAY<ARRAY<STRING>>",
              array(array(fromString("a"), null), null, array()),
              "pa.list_(pa.list_(pa.string()))",
              "[['a', None], None, []]"),
          new Column(
              "MAP<STRING, ARRAY<INT>>",
              new GenericMapData(Map.of(fromString("k"), array(7))),
              "pa.map_(pa.string(), pa.list_(pa.int32()))",
              "[('k', [7])]"),
          new Column(
              "MULTISET<INT>",
              new GenericMapData(Map.of(4, 2)),
              "pa.map_(pa.int32(), pa.field('value', pa.int32(), False))",
              "[(4, 2)]"),
          new Column(
              "ROW<n INT NOT NULL, deep ROW<s STRING>>",
              GenericRowData.of(3, GenericRowData.of(fromString("x"))),
              "pa.struct([pa.field('n', pa.int32(), False),"
                  + " ('deep', pa.struct([('s', pa.string())]))])",
              "{'n': 3, 'deep': {'s': 'x'}}"),
          new Column(
              "ARRAY<ROW<n INT>>",
              array(GenericRowData.of(1), null),
              "pa.list_(pa.struct([('n', pa.int32())]))",
              "[{'n': 1}, None]"));

  /** Columns of a table that someone else made. */
  private static final List<Column> FOREIGN =
      List.of(
          new Column("STRING", fromString("a"), "pa.large_string()", "'a'"),
          new Column("BYTES", new byte[] {1, 2}, "pa.large_binary()", "b'\\1\\2'"),
          new Column("BINARY(2)", new byte[] {1, 2}, "pa.binary(2)", "b'\\1\\2'"),
          new Column("DECIMAL(5, 2)", decimal("1.25", 5), "pa.decimal128(9, 2)", "Decimal('1.25')"),
          new Column("TIME(3)", 1000, "pa.time64('us')", "dt.time(0, 0, 1)"),
          new Column(
              "TIMESTAMP_LTZ(3)",
              time("1970-01-01T00:00:01"),
              "pa.timestamp('us', 'Asia/Tokyo')",
              "10**6"),
          new Column("ARRAY<FLOAT>", floats(3), "pa.list_(pa.float32(), 3)", "[0, 1, 2]"),
          new Column(
              "ARRAY<INT>", array(5), "pa.large_list(pa.field('element', pa.int32()))", "[5]"),
          new Column(
              "ROW<a INT, b STRING>",
              GenericRowData.of(1, fromString("b")),
              "pa.struct([('b', pa.large_string()), ('a', pa.int32())])",
              "{'a': 1, 'b': 'b'}"));

  @TempDir Path table;

  private static DecimalData decimal(String text, int precision) {
    return DecimalData.fromBigDecimal(new BigDecimal(text), precision, 2);
  }

  private static TimestampData time(String text) {
    return TimestampData.fromLocalDateTime(LocalDateTime.parse(text));
  }

  private static GenericArrayData array(Object... elements) {
    return new GenericArrayData(elements);
  }

  private static GenericArrayData floats(int count) {
    float[] values = new float[count];
    for (int i = 0; i < count; i++) {
      values[i] = i;
    }
    return new GenericArrayData(values);
  }

  /**
   * Python that makes {@code expected}: cell {@code (row, column)} is null if 3 divides the sum.
   */
  private static String expected(List<Column> columns, int rows) {
    return IMPORTS
        + "columns = ["
        + columns.stream()
            .map(column -> "(" + column.pythonValue + ", " + column.arrowType + ")")
            .collect(Collectors.joining(", "))
        + "]\nexpected = pa.table({f'c{c}': pa.array([value if (r + c) % 3 else None"
        + (" for r in range(" + rows + ")], kind) for c, (value, kind) in enumerate(columns)})\n");
  }

  /** Writes those cells in batches of two sizes, every other row in Flink's binary form. */
  private void write(List<Column> columns, int rows) throws Exception {
    List<String> fields = new ArrayList<>();
    columns.forEach(column -> fields.add("c" + fields.size() + " " + column.type));
    RowType type = rowType(String.join(", ", fields));
    RowDataSerializer serializer = new RowDataSerializer(type);
    try (RowWriter writer = Parts.writer(table, type, Map.of())) {
      for (int r = 0; r < rows; r++) {
        GenericRowData row = new GenericRowData(columns.size());
        for (int c = 0; c < columns.size(); c++) {
          row.setField(c, (r + c) % 3 == 0 ? null : columns.get(c).value);
        }
        writer.write(r % 2 == 0 ? row : serializer.toBinaryRow(row), null);
        if (r == 0 || r == rows - 9 || r == rows - 1) {
          writer.flush(false);
        }
      }
      Parts.commit(table, List.copyOf(writer.prepareCommit()));
    }
    python(
        table,
        expected(columns, rows),
        "found = t.to_table(columns=expected.column_names)",
        "for name in expected.column_names:",
        "    assert found[name].equals(expected[name]), (found[name], expected[name])");
  }

  @Test
  void everyTypeReadsBackAsPyarrowWouldHaveWrittenIt() throws Exception {
    write(NATURAL, 7000);
  }

  @Test
  void rowsTakeTheTypesOfAnExistingTableAndLeaveItsOtherColumnsNull() throws Exception {
    Pylance.run(
        expected(FOREIGN, 0)
            + "names = expected.column_names[::-1]\n"
            + "empty = expected.select(names).append_column('other', pa.array([], pa.int8()))\n"
            + "lance.write_dataset(empty, sys.argv[1])",
        table);

    write(FOREIGN, 20);
    assertThat(python(table, "print(t.count_rows('other IS NULL'))")).isEqualTo("20");
  }

  @Test
  void stringsFillAJsonColumnAndNullsANullColumn() throws Exception {
    Pylance.run(
        "lance.write_dataset(pa.schema({'j': pa.json_(), 'n': pa.null()}).empty_table(),"
            + " sys.argv[1])",
        table);
    RowData row = GenericRowData.of(fromString("{\"a\": 4}"), null);

    Parts.commit(table, Parts.write(table, rowType("j STRING, n NULL"), Map.of(), List.of(row)));
    assertThat(python(table, "print(t.count_rows(\"json_get_int(j, 'a') = 4\"))")).isEqualTo("1");
  }

  @Test
  void declaredVectorsMayBeNestedAndNullAndFillManyBatches() throws Exception {
    RowData full = GenericRowData.of(GenericRowData.of(floats(1001)));
    List<RowData> rows = new ArrayList<>(Collections.nCopies(3000, full));
    rows.set(1, GenericRowData.of(GenericRowData.of((Object) null)));
    rows.set(2999, GenericRowData.of((Object) null));

    Parts.commit(
        table, Parts.write(table, rowType("p ROW<v ARRAY<FLOAT>>"), Map.of("p.v", 1001), rows));
    python(
        table,
        "rows = [{'v': list(range(1001))}] * 3000",
        "rows[1], rows[2999] = {'v': None}, None",
        "kind = pa.struct([('v', pa.list_(pa.float32(), 1001))])",
        "assert t.to_table()['p'].equals(pa.chunked_array([pa.array(rows, kind)]))");
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      value = {
        "id INT NOT NULL | column id has type Int64 in the table, which does not hold Int32",
        "id BIGINT | column id takes no nulls in the table",
        "ID BIGINT NOT NULL | no column 'ID'",
        "p ROW<a INT, b INT> | the rows lack column id",
        "id BIGINT NOT NULL, p ROW<a INT> | the rows lack column p.b",
        "id BIGINT NOT NULL, p ROW<a INT, b STRING> | column p.b has type Int32",
        "id BIGINT NOT NULL, t TIMESTAMP(6) | column t has type Timestamp",
        "id BIGINT NOT NULL, t TIMESTAMP_LTZ(3) | column t has type Timestamp",
        "id BIGINT NOT NULL, t INTERVAL YEAR TO MONTH | which Lance cannot hold",
      })
  void columnsThatDoNotFitAreNamed(String columns, String reason) {
    Pylance.run(
        "fields = [pa.field('id', pa.int64(), False), ('t', pa.timestamp('ms')),"
            + " ('p', pa.struct({'a': pa.int32(), 'b': pa.int32()}))]\n"
            + "lance.write_dataset(pa.schema(fields).empty_table(), sys.argv[1])",
        table);

    assertThatThrownBy(() -> Parts.writer(table, rowType(columns), Map.of()))
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContaining(reason);
  }

  @Test
  void valuesThatDoNotFitAreNamed(@TempDir Path other) {
    RowType type = rowType("id INT NOT NULL, v ARRAY<FLOAT>, t TIMESTAMP(9)");
    Map<RowData, String> reasons =
        Map.of(
            GenericRowData.of(null, null, null), "column id takes no nulls",
            GenericRowData.of(1, floats(3), null), "vector v has dimension 2, but a row has 3",
            GenericRowData.of(1, null, time("2300-01-01T00:00")), "column t cannot hold",
            GenericRowData.of(1L, null, null), "column id is not of the declared type",
            GenericRowData.of(1), "a row has 1 fields",
            GenericRowData.ofKind(RowKind.DELETE, 1, null, null), "a row is of kind DELETE");
    reasons.forEach(
        (row, reason) ->
            assertThatThrownBy(() -> Parts.write(table, type, Map.of("v", 2), List.of(row)))
                .isInstanceOf(InvalidInputException.class)
                .hasMessageContaining(reason));

    List<RowData> cents = List.of(GenericRowData.of(decimal("1.25", 5)));
    assertThatThrownBy(() -> Parts.write(other, rowType("d DECIMAL(5, 1)"), Map.of(), cents))
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContaining("column d is not of the declared type");

    RowData tooLong = GenericRowData.of(1, floats(3), null);
    assertThatThrownBy(() -> Parts.write(table, type, Map.of(), List.of(tooLong)))
        .hasMessageContaining("column v")
        .hasMessageContaining("has length 3");
    assertThat(Events.version(table)).isEqualTo(1);
  }
}
