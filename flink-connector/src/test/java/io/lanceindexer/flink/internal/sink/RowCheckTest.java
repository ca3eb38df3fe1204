package io.lanceindexer.flink.internal.sink;

import static io.lanceindexer.flink.Events.python;
import static io.lanceindexer.flink.Events.rowType;
import static org.apache.flink.table.data.StringData.fromBytes;
import static org.apache.flink.table.data.StringData.fromString;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.Events;
import io.lanceindexer.flink.internal.rows.ArrowSchemas;
import io.lanceindexer.flink.internal.rows.Misfit;
import io.lanceindexer.flink.internal.rows.RowCheck;
import io.lanceindexer.internal.append.AppendTable;
import io.lanceindexer.internal.append.Setup;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import java.math.BigDecimal;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.GenericArrayData;
import org.apache.flink.table.data.GenericMapData;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.runtime.typeutils.RowDataSerializer;
import org.apache.flink.table.types.logical.RowType;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

/** What happens before a row reaches a writer. The writers and Lance are the model. */
@ExtendWith(LanceExtension.class)
class RowCheckTest {
  private static final Setup ADDING = new Setup(false, null, true);
  private static final long LAST_MILLI = Long.MAX_VALUE / 1_000_000;

  @TempDir Path table;
  private AppendTable target;

  @BeforeEach
  void open() {
    target = new AppendTable(TableSettings.of(table.toString()));
  }

  @AfterEach
  void close() {
    target.close();
  }

  private static byte[] schema(String columns) {
    return ArrowSchemas.toBytes(ArrowSchemas.of(rowType(columns), Map.of()));
  }

  private RowCheck check(RowType type, Setup setup) {
    Schema schema = ArrowSchemas.of(type, Map.of());
    return new RowCheck(type, schema, target.prepare(ArrowSchemas.toBytes(schema), setup), target);
  }

  private static GenericArrayData array(Object... elements) {
    return new GenericArrayData(elements);
  }

  private static Object[] of(Object... values) {
    return values;
  }

  @Test
  void aRowPassesJustIfTheWriterTakesIt() throws Exception {
    Pylance.run(
        "fields = {'j': pa.json_(), 's': pa.string(), 'b': pa.binary(2), 'd': pa.decimal128(5, 1),"
            + " 'v': pa.list_(pa.float32(), 2), 't': pa.timestamp('ns'), 'u': pa.duration('ns'),"
            + " 'm': pa.map_(pa.string(), pa.int32()),"
            + " 'p': pa.struct({'z': pa.int32(), 'y': pa.list_(pa.binary(1))})}\n"
            + "lance.write_dataset(pa.schema(fields).empty_table(), sys.argv[1])",
        table);
    RowType type =
        rowType(
            "j STRING, s STRING, b BYTES, d DECIMAL(3, 1), v ARRAY<FLOAT>, t TIMESTAMP(3),"
                + " u INTERVAL DAY TO SECOND, m MAP<STRING, INT>,"
                + " p ROW<y ARRAY<BYTES>, z INT NOT NULL>");
    // For each column, values that fit and values that do not.
    Object[][][] values = {
      {
        of(fromString("{\"a\": [1]}"), fromString("\"" + "[".repeat(300) + "\"")),
        of(fromString("{\"a\": "))
      },
      {of(fromString("é😀"), fromString("")), of(fromBytes(new byte[] {'a', -1}), 7)},
      {of((Object) new byte[2]), of(new byte[0], new byte[3])},
      {
        of(DecimalData.fromBigDecimal(new BigDecimal("-99.9"), 3, 1)),
        of(DecimalData.fromUnscaledLong(1000, 4, 1), DecimalData.fromUnscaledLong(1, 3, 2))
      },
      {
        of(new GenericArrayData(new float[2]), array(1f, null)),
        of(array(1f), array(1f, 2d), new GenericArrayData(new double[2]))
      },
      {
        of(TimestampData.fromEpochMillis(LAST_MILLI), TimestampData.fromEpochMillis(-LAST_MILLI)),
        of(TimestampData.fromEpochMillis(LAST_MILLI + 1))
      },
      {of(LAST_MILLI), of(-LAST_MILLI - 1)},
      {
        of(new GenericMapData(Collections.singletonMap(fromString("k"), null))),
        of(new GenericMapData(Collections.singletonMap(null, 1)))
      },
      {
        of(GenericRowData.of(array(new byte[1], null), 1)),
        of(
            GenericRowData.of(array(new byte[1], new byte[2]), 1),
            GenericRowData.of(null, null),
            GenericRowData.of(1))
      }
    };
    RowCheck check = check(type, ADDING);
    RowDataSerializer serializer = new RowDataSerializer(type);
    Random random = new Random(26);
    List<RowData> good = new ArrayList<>();
    for (int column = 0; column < values.length; column++) {
      for (Object bad : values[column][1]) {
        GenericRowData row = new GenericRowData(values.length);
        for (int other = 0; other < values.length; other++) {
          Object[] fitting = values[other][0];
          int choice = random.nextInt(fitting.length + 1);
          row.setField(other, choice < fitting.length ? fitting[choice] : null);
        }
        good.add(serializer.copy(row));
        good.add(serializer.toBinaryRow(row).copy());
        row.setField(column, bad);
        Misfit misfit = check.misfit(row);
        assertThat(misfit).as("%s", row).isNotNull();
        assertThat(misfit.column).startsWith(type.getFieldNames().get(column));
        assertThat(check.name(row)).startsWith("the row that begins (j = ");
        assertThatThrownBy(() -> Parts.write(table, type, Map.of(), List.of(row)), "%s", row);
      }
    }

    assertThat(good).allMatch(row -> check.misfit(row) == null);
    Parts.commit(table, Parts.write(table, type, Map.of(), good));
    assertThat(Events.count(table)).isEqualTo(good.size());
    assertThat(target.jsonFault(fromString("[".repeat(1_000_000)).toBytes())).contains("deeper");
  }

  @Test
  void aNewTableHasTheFormThatIsAskedForAndItsLimits() {
    Setup old = new Setup(true, "2.0", true);
    assertThatThrownBy(() -> target.check(schema("m MAP<INT, INT>"), List.of(), old))
        .hasMessageContaining("column m has a map, which needs file version 2.2");
    assertThatThrownBy(() -> target.check(schema("a INT"), List.of(), new Setup(false, "3", false)))
        .hasMessageContaining("must be 2.0, 2.1 or 2.2, not '3'");

    RowCheck check = check(rowType("p ROW<a INT>"), old);

    python(table, "assert t.has_stable_row_ids and t.data_storage_version == '2.0'");
    assertThat(check.misfit(new GenericRowData(1)).reason).contains("column p", "version 2.0");
    assertThatThrownBy(() -> target.prepare(schema("m ARRAY<MAP<INT, INT>>"), ADDING))
        .hasMessageContaining("column m has a map");
  }

  @Test
  void racersAddAColumnOnceAndRowsWrittenBeforeStillLand() throws Exception {
    RowType before = rowType("id BIGINT");
    Parts.commit(table, Parts.write(table, before, Map.of(), List.of(GenericRowData.of(1L))));
    List<byte[]> pending = Parts.write(table, before, Map.of(), List.of(GenericRowData.of(2L)));
    String columns = "tag STRING, id BIGINT, p ROW<a INT NOT NULL>";
    Map.of(
            "ID BIGINT", "Columns match by exact name",
            "tag STRING NOT NULL", "Only a nullable column can be added",
            "tag STRING, id INT", "column id has type Int64")
        .forEach(
            (wrong, reason) ->
                assertThatThrownBy(() -> target.prepare(schema(wrong), ADDING))
                    .hasMessageContaining(reason));
    assertThatThrownBy(
            () -> target.check(schema(columns), List.of(), new Setup(false, null, false)))
        .hasMessageContainingAll("no column 'tag'", "'sink.add-columns' = 'true'");
    target.check(schema(columns), List.of(), ADDING);
    assertThat(Events.version(table)).isEqualTo(2);

    Callable<Object> racer =
        () -> {
          try (AppendTable own = new AppendTable(TableSettings.of(table.toString()))) {
            return own.prepare(schema(columns), ADDING);
          }
        };
    ExecutorService threads = Executors.newFixedThreadPool(6);
    for (Future<Object> done : threads.invokeAll(Collections.nCopies(6, racer))) {
      done.get();
    }
    threads.shutdown();

    assertThat(Events.version(table)).isEqualTo(3);
    Parts.commit(table, pending);
    RowData wide = GenericRowData.of(fromString("new"), 3L, GenericRowData.of(4));
    Parts.commit(table, Parts.write(table, rowType(columns), Map.of(), List.of(wide)));
    python(
        table,
        "rows = [tuple(row.values()) for row in t.to_table().to_pylist()]",
        "assert rows == [(1, None, None), (2, None, None), (3, 'new', {'a': 4})], rows");
  }
}
