package io.lanceindexer;

import static io.lanceindexer.ScriptedReader.INT64;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.ScriptedReader.Step;
import io.lanceindexer.testing.LanceExtension;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.math.BigDecimal;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import org.apache.arrow.memory.ArrowBuf;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.BigIntVector;
import org.apache.arrow.vector.DecimalVector;
import org.apache.arrow.vector.LargeVarCharVector;
import org.apache.arrow.vector.VarBinaryVector;
import org.apache.arrow.vector.VarCharVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.ipc.message.ArrowFieldNode;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.Schema;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@Tag("arrow")
@ExtendWith(LanceExtension.class)
class ArrowBoundaryTest {
  private static final IndexConfig SORTED =
      IndexConfig.of("sorted", "value", "btree")
          .option("sort", "engine")
          .option("build_partitions", 1);

  @TempDir Path folder;
  private final RootAllocator allocator = new RootAllocator();
  private String uri;
  private DistributedIndexBuilder table;
  private Plan plan;

  @AfterEach
  void nothingIsLeftAllocated() {
    table.close();
    assertThat(allocator.getAllocatedMemory()).isZero();
    allocator.close();
  }

  /** The table has one fragment, so a row's address is its position in the array. */
  private void planOn(String array) {
    uri = Tables.ofValues(folder, array);
    table = DistributedIndexBuilder.open(uri);
    plan = table.plan(SORTED);
  }

  private PartitionResult build(ArrowReader reader) throws IOException {
    try (reader) {
      return table.buildDistributedIndex(plan, 0, reader);
    }
  }

  private PartitionResult build(ArrowType type, Step... steps) throws IOException {
    return build(new ScriptedReader(allocator, type, steps));
  }

  private void commitAndCompare(PartitionResult partition, String... filters) {
    table.commitIndex(plan, List.of(table.mergeMetadata(plan, 0, List.of(partition))));
    Tables.assertEqualsScan(uri, "sorted", filters);
  }

  private static void addresses(VectorSchemaRoot batch, long... addresses) {
    for (int row = 0; row < addresses.length; row++) {
      ((BigIntVector) batch.getVector(1)).setSafe(row, addresses[row]);
    }
    batch.setRowCount(addresses.length);
  }

  private static Step row(long value, long address) {
    return batch -> {
      ((BigIntVector) batch.getVector(0)).setSafe(0, value);
      addresses(batch, address);
    };
  }

  private static void strings(VectorSchemaRoot batch, String... values) {
    for (int row = 0; row < values.length; row++) {
      ((VarCharVector) batch.getVector(0)).setSafe(row, values[row].getBytes(UTF_8));
    }
  }

  @Test
  void scannedKeysSortedInJavaGiveAnIndexThatAnswersAsAScan() throws IOException {
    planOn("pa.array([None if i % 9 == 0 else chr(0xff00 + i * 37 % 400) for i in range(300)])");
    List<Object[]> rows = new ArrayList<>();
    for (int split = 0; split < plan.splitCount(); split++) {
      try (ArrowReader keys = table.scanKeys(plan, split, allocator)) {
        VectorSchemaRoot batch = keys.getVectorSchemaRoot();
        assertThat(batch.getSchema()).isEqualTo(table.keySchema(plan));
        while (keys.loadNextBatch()) {
          for (int row = 0; row < batch.getRowCount(); row++) {
            rows.add(
                new Object[] {
                  batch.getVector(0).getObject(row), batch.getVector(1).getObject(row)
                });
          }
        }
      }
    }
    rows.sort(
        Comparator.<Object[], byte[]>comparing(
                row -> (byte[]) row[0], Comparator.nullsFirst(Arrays::compareUnsigned))
            .thenComparing(row -> (Long) row[1]));
    List<Step> steps = new ArrayList<>();
    for (Object[] row : rows) {
      steps.add(
          batch -> {
            if (row[0] != null) {
              ((VarBinaryVector) batch.getVector(0)).setSafe(0, (byte[]) row[0]);
            }
            addresses(batch, (Long) row[1]);
          });
    }

    commitAndCompare(
        build(new ScriptedReader(allocator, table.keySchema(plan), steps)),
        "value IS NULL",
        "value < 'ｱ'",
        "value >= 'ｱ'");
  }

  @Test
  void keysOfNullsOnlyCrossInBothDirections() throws IOException {
    planOn("pa.array([None] * 3, pa.string())");
    commitAndCompare(build(table.scanKeys(plan, 0, allocator)), "value IS NULL");
  }

  @Test
  void emptyBatchesAreSkipped() throws IOException {
    planOn("[9, 4]");
    Step empty = batch -> batch.clear();
    commitAndCompare(build(INT64, empty, row(4, 1), empty, row(9, 0), empty), "value = 4");
  }

  @Test
  void misalignedDecimalsKeepTheirValues() throws IOException {
    planOn("pa.array([Decimal('2.50'), Decimal('-1.25')], pa.decimal128(20, 2))");
    Step misaligned =
        batch -> {
          DecimalVector values = (DecimalVector) batch.getVector(0);
          try (ArrowBuf memory = allocator.buffer(64)) {
            ArrowBuf data = memory.slice(memory.memoryAddress() % 16 == 0 ? 8 : 16, 32);
            values.loadFieldBuffers(new ArrowFieldNode(2, 0), List.of(allocator.getEmpty(), data));
          }
          values.set(0, new BigDecimal("-1.25"));
          values.set(1, new BigDecimal("2.50"));
          addresses(batch, 1, 0);
          assertThat(values.getDataBufferAddress() % 16).isEqualTo(8);
        };
    commitAndCompare(
        build(new ArrowType.Decimal(20, 2, 128), misaligned),
        "value = decimal(20,2) '2.50'",
        "value < decimal(20,2) '0.00'");
  }

  @Test
  void slicedLargeStringsKeepTheirValues() throws IOException {
    planOn("pa.array(['pear', 'fig'], pa.large_string())");
    Step sliced =
        batch -> {
          try (LargeVarCharVector whole = new LargeVarCharVector("whole", allocator)) {
            List<String> words = List.of("apple", "fig", "pear", "quince");
            for (int row = 0; row < words.size(); row++) {
              whole.setSafe(row, words.get(row).getBytes(UTF_8));
            }
            whole.setValueCount(words.size());
            ArrowBuf offsets = whole.getOffsetBuffer().slice(Long.BYTES, 3 * Long.BYTES);
            batch
                .getVector(0)
                .loadFieldBuffers(
                    new ArrowFieldNode(2, 0),
                    List.of(allocator.getEmpty(), offsets, whole.getDataBuffer()));
          }
          addresses(batch, 1, 0);
        };
    commitAndCompare(build(ArrowType.LargeUtf8.INSTANCE, sliced), "value = 'fig'", "value > 'g'");
  }

  @Test
  void malformedBatchesAreRefused() {
    planOn("['a', 'b']");
    List<Step> damages =
        List.of(
            batch -> batch.getVector(0).getDataBuffer().setByte(0, 0xff),
            batch -> batch.getVector(0).getOffsetBuffer().setInt(4, 77),
            batch -> batch.getVector(0).getOffsetBuffer().setInt(4, -5),
            batch -> batch.getVector(0).getOffsetBuffer().setInt(8, -5),
            batch -> batch.getVector(0).getOffsetBuffer().setInt(8, Integer.MAX_VALUE),
            batch -> batch.getVector(1).setValueCount(1),
            batch -> batch.getVector(1).clear());
    for (Step damage : damages) {
      Step damaged =
          batch -> {
            strings(batch, "a", "b");
            addresses(batch, 0, 1);
            damage.fill(batch);
          };
      assertThatThrownBy(
              () -> build(ArrowType.Utf8.INSTANCE, damaged), "%d", damages.indexOf(damage))
          .isInstanceOf(InvalidInputException.class)
          .hasMessageContaining("malformed Arrow data");
      assertThat(allocator.getAllocatedMemory()).as("%d", damages.indexOf(damage)).isZero();
    }
    assertThat(table.remaining(plan).built()).isEmpty();
  }

  @Test
  void unsortedRowsAndWrongSchemasAreRefused() {
    planOn("[4, 9, -2]");
    assertThatThrownBy(() -> build(INT64, row(4, 0), row(9, 1), row(-2, 2)))
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContainingAll("partition 0", "row 2");
    assertThatThrownBy(() -> build(ArrowType.Bool.INSTANCE))
        .isInstanceOf(InvalidInputException.class);
    for (List<Field> fields : List.of(List.<Field>of(), List.of(Field.nullable("value", INT64)))) {
      assertThatThrownBy(() -> build(new ScriptedReader(allocator, new Schema(fields), List.of())))
          .isInstanceOf(InvalidInputException.class);
    }
  }

  @Test
  void whatAProducerThrowsReachesTheCaller() {
    planOn("[4, 9]");
    RuntimeException noMessage = new IllegalStateException();
    Error error = new OutOfMemoryError("in the producer");
    IOException lost = new IOException("lost");
    Step throwsUnchecked =
        batch -> {
          throw noMessage;
        };
    Step throwsError =
        batch -> {
          throw error;
        };
    Step throwsChecked =
        batch -> {
          throw lost;
        };
    assertThatThrownBy(() -> build(INT64, row(4, 0), throwsUnchecked)).isSameAs(noMessage);
    assertThatThrownBy(() -> build(INT64, throwsError)).isSameAs(error);
    assertThatThrownBy(() -> build(INT64, row(4, 0), row(9, 1), throwsChecked))
        .isInstanceOf(UncheckedIOException.class)
        .cause()
        .isSameAs(lost);
  }

  @Test
  void aReaderIsPulledOnTheCallingThreadUntilTheTableIsClosed() {
    planOn("[4, 9]");
    List<Thread> pulledOn = new ArrayList<>();
    Step closing =
        batch -> {
          pulledOn.add(Thread.currentThread());
          table.close();
          row(4, 0).fill(batch);
        };
    assertThatThrownBy(() -> build(INT64, closing, closing)).isInstanceOf(CancelledException.class);
    assertThat(pulledOn).containsExactly(Thread.currentThread());
    assertThatThrownBy(() -> build(INT64, row(4, 0))).isInstanceOf(IllegalStateException.class);
  }

  @Test
  void aKeyReaderCanBeInterruptedClosedEarlyAndClosedTwice() throws IOException {
    planOn("[4, 9]");
    ArrowReader keys = table.scanKeys(plan, 0, allocator);
    assertThat(keys.loadNextBatch()).isTrue();
    Thread.currentThread().interrupt();
    assertThatThrownBy(keys::loadNextBatch).isInstanceOf(CancelledException.class);
    assertThat(Thread.interrupted()).isTrue();
    keys.close();
    keys.close();
    assertThatThrownBy(keys::loadNextBatch).isInstanceOf(IllegalStateException.class);

    table.scanKeys(plan, 0, allocator).close();
    assertThatThrownBy(() -> table.scanKeys(plan, 99, allocator))
        .isInstanceOf(InvalidInputException.class);
  }

  @Test
  void theTableSchemaIsTheOneWritten() {
    planOn("[4, 9]");
    assertThat(table.schema().getFields()).containsExactly(Field.nullable("value", INT64));
  }
}
