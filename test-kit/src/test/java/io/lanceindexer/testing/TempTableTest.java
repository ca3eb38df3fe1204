package io.lanceindexer.testing;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.ipc.ArrowStreamReader;
import org.apache.arrow.vector.ipc.ArrowStreamWriter;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.DictionaryEncoding;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.FieldType;
import org.apache.arrow.vector.types.pojo.Schema;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(LanceExtension.class)
class TempTableTest {
  @AutoClose private final RootAllocator allocator = new RootAllocator();

  private static String fragmentSizes(TempTable table) {
    return Pylance.run(
        "print([f.count_rows() for f in lance.dataset(sys.argv[1]).get_fragments()])", table);
  }

  private static byte[] ipc(VectorSchemaRoot rows, int batches) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (ArrowStreamWriter writer = new ArrowStreamWriter(rows, null, bytes)) {
      for (int batch = 0; batch < batches; batch++) {
        writer.writeBatch();
      }
    }
    return bytes.toByteArray();
  }

  @Test
  void stockLanceReadsTheRowsInTheChosenFragments(TempTable table, @TempDir Path folder)
      throws IOException {
    Path twice = folder.resolve("twice.arrows");
    try (VectorSchemaRoot rows = Rows.of(allocator, 0, 100)) {
      table.append(rows, 3);
      table.append(rows, 1);
      Files.write(twice, ipc(rows, 2));
    }

    assertThat(fragmentSizes(table)).isEqualTo("[33, 33, 34, 100]");
    Pylance.run(
        "assert lance.dataset(sys.argv[1]).to_table() =="
            + " pa.ipc.open_stream(sys.argv[2]).read_all()",
        table,
        twice);
  }

  @Test
  void noFragmentIsEmpty(TempTable table) {
    Rows.append(table, 0, 0, 4);
    assertThat(fragmentSizes(table)).isEqualTo("[]");
    Rows.append(table, 0, 2, 4);
    assertThat(fragmentSizes(table)).isEqualTo("[1, 1]");
  }

  @Test
  void eachBatchOfAReaderIsAFragment(TempTable table) throws IOException {
    try (VectorSchemaRoot rows = Rows.of(allocator, 0, 10);
        ArrowReader reader =
            new ArrowStreamReader(new ByteArrayInputStream(ipc(rows, 3)), allocator)) {
      table.append(reader);
    }
    assertThat(fragmentSizes(table)).isEqualTo("[10, 10, 10]");
  }

  @Test
  void badInputIsRefusedByName(TempTable table) {
    assertThatThrownBy(() -> Rows.append(table, 0, 5, 0)).hasMessageContaining("fragments");
    FieldType codes =
        new FieldType(true, new ArrowType.Int(32, true), new DictionaryEncoding(1, false, null));
    Schema schema = new Schema(List.of(new Field("colour", codes, null)));
    try (VectorSchemaRoot rows = VectorSchemaRoot.create(schema, allocator)) {
      assertThatThrownBy(() -> table.append(rows, 1)).hasMessageContaining("colour");
    }
    assertThat(Path.of(table.uri())).doesNotExist();
  }
}
