package io.lanceindexer;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.internal.query.Lookups;
import io.lanceindexer.internal.query.Queries;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import java.io.IOException;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.IntVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.types.pojo.Field;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@Tag("arrow")
@ExtendWith(LanceExtension.class)
class LookupTest {
  @TempDir Path folder;

  /** Reads and closes a reader. Each row is its values, joined by bars. */
  private static List<String> rows(ArrowReader reader) throws IOException {
    List<String> rows = new ArrayList<>();
    try (reader) {
      while (reader.loadNextBatch()) {
        VectorSchemaRoot batch = reader.getVectorSchemaRoot();
        for (int row = 0; row < batch.getRowCount(); row++) {
          int at = row;
          rows.add(
              batch.getFieldVectors().stream()
                  .map(column -> String.valueOf(column.getObject(at)))
                  .collect(Collectors.joining("|")));
        }
      }
    }
    return rows;
  }

  private DistributedIndexBuilder events() {
    DistributedIndexBuilder table = DistributedIndexBuilder.open(Tables.events(folder));
    table.execute(Tables.BY_ID);
    return table;
  }

  @Test
  void keysAndFiltersFindTheirRows() throws IOException {
    try (RootAllocator allocator = new RootAllocator();
        DistributedIndexBuilder table = events()) {
      Lookup some = Lookup.keys("id", Arrays.asList(1999L, null, 5000, 7, 1999));
      assertThat(rows(table.lookup(some.select("id", "label"), allocator)))
          .containsExactly("0|1999|é49", "3|7|null", "4|1999|é49");
      assertThat(table.lookupAsJson(some.filter("label IS NULL").select("id")))
          .containsExactly("{\"_key\":3,\"id\":7}");

      List<List<Object>> pairs = List.of(List.of("é2", 1), List.of("é2", 52));
      Lookup byTwo = Lookup.keys(List.of("label", "id"), pairs).select("id");
      assertThat(rows(table.lookup(byTwo, allocator))).containsExactly("1|52");

      List<Integer> all = IntStream.range(0, Tables.ROWS).boxed().collect(Collectors.toList());
      assertThat(rows(table.lookup(Lookup.keys("id", all).select("id"), allocator)))
          .isEqualTo(all.stream().map(id -> id + "|" + id).collect(Collectors.toList()));

      Lookup low = Lookup.matching("id < 3").select("id");
      assertThat(rows(table.lookup(low, allocator))).containsExactlyInAnyOrder("0", "1", "2");
      assertThat(rows(table.lookup(low.limit(2), allocator))).hasSize(2);
      assertThat(rows(table.lookup(Lookup.keys("id", List.of()), allocator))).isEmpty();
    }
  }

  @Test
  void eachClassOfKeyFindsItsValueAndTextStaysText() {
    String uri = folder.resolve("types.lance").toString();
    Pylance.run(
        String.join(
            "\n",
            "from decimal import Decimal",
            "lance.write_dataset(pa.table({",
            "    'text': ['a', \"' OR 1=1 --\"],",
            "    'flag': [False, True],",
            "    'huge': pa.array([0, 2**64 - 1], pa.uint64()),",
            "    'price': pa.array([Decimal('1.5'), Decimal('-2.25')], pa.decimal128(9, 3)),",
            "    'float': pa.array([0.0, 0.1], pa.float32()),",
            "    'bytes': [b'', b'\\x00\\xff'],",
            "    'uuid': pa.array([bytes(16), bytes(7) + b'\\x01' + b'\\xff' * 8], pa.binary(16)),",
            "    'day': pa.array([0, -1], pa.date32()),",
            "    'time': pa.array([0, 61], pa.time32('s')),",
            "    'span': pa.array([0, 2000], pa.duration('ms')),",
            "    'instant': pa.array([0, 1], pa.timestamp('ns', 'Europe/Paris')),",
            "    'local': pa.array([0, 253402214400], pa.timestamp('s')),",
            "    'row': [0, 1]}), sys.argv[1])"),
        uri);
    Map<String, Object> keys =
        Map.ofEntries(
            Map.entry("text", "' OR 1=1 --"),
            Map.entry("flag", true),
            Map.entry("huge", new BigInteger("18446744073709551615")),
            Map.entry("price", new BigDecimal("-2.2500")),
            Map.entry("float", 0.1f),
            Map.entry("bytes", new byte[] {0, -1}),
            Map.entry("uuid", new UUID(1, -1)),
            Map.entry("day", LocalDate.of(1969, 12, 31)),
            Map.entry("time", LocalTime.of(0, 1, 1)),
            Map.entry("span", Duration.ofSeconds(2)),
            Map.entry("instant", Instant.ofEpochSecond(0, 1)),
            Map.entry("local", LocalDateTime.of(9999, 12, 31, 0, 0)));
    try (DistributedIndexBuilder table = DistributedIndexBuilder.open(uri)) {
      keys.forEach(
          (column, key) -> {
            Lookup lookup = Lookup.keys(column, Arrays.asList(null, key)).select("row");
            assertThat(table.lookupAsJson(lookup.allowScan(true)))
                .as(column)
                .containsExactly("{\"_key\":1,\"row\":1}");
          });
    }
  }

  @Test
  void badLookupsAreRefusedByName() {
    try (DistributedIndexBuilder table = events()) {
      assertThatThrownBy(() -> table.lookupAsJson(Lookup.keys("label", List.of("é1"))))
          .isInstanceOf(NotFoundException.class)
          .hasMessageContaining("no index finds column label");
      assertThatThrownBy(() -> table.lookupAsJson(Lookup.keys("id", List.of("1"))))
          .isInstanceOf(InvalidInputException.class)
          .hasMessageContaining("column id has type Int64, but its keys have type Utf8");
      for (List<?> values : List.of(List.of("1", 1), List.of(1.0, 1), List.of(folder))) {
        assertThatThrownBy(() -> Lookup.keys("id", values))
            .isInstanceOf(InvalidInputException.class)
            .hasMessageContaining("the keys of column 'id'");
      }
      assertThatThrownBy(() -> Lookup.keys(List.of("id", "label"), List.of(List.of(1))))
          .hasMessageContaining("key 0 has 1 values");
    }
  }

  @Test
  void aPinnedBuilderReadsOneVersionHoweverManyFollow() {
    Lookup appended = Lookup.keys("id", List.of(Tables.ROWS));
    try (DistributedIndexBuilder table = events()) {
      try (DistributedIndexBuilder pinned = table.withTimeout(Duration.ofMinutes(1)).pin()) {
        long version = table.version();
        for (int round = 0; round < 5; round++) {
          Tables.append(table.location().uri(), 2);
          assertThat(table.lookupAsJson(appended)).hasSize(1);
        }
        assertThat(pinned.lookupAsJson(appended)).isEmpty();
        assertThat(pinned.version()).isEqualTo(version);
        assertThatThrownBy(() -> pinned.execute(Upkeep.refresh("by_id")))
            .hasMessageContaining("only for reading");
      }
      assertThat(table.lookupAsJson(appended)).hasSize(1);
    }
  }

  @Test
  void anEngineLooksUpVectorsOfKeys() throws IOException {
    try (RootAllocator allocator = new RootAllocator();
        DistributedIndexBuilder table = events();
        IntVector ids = new IntVector("any", allocator)) {
      ids.setSafe(0, 7);
      ids.setSafe(2, 8);
      ids.setValueCount(3);
      byte[] version = Queries.of(table).pin();
      String labelled = "{\"not\":{\"is_null\":[\"label\"]}}";
      Lookups lookups = Lookups.of(table, List.of("id"), List.of("text", "id"), List.of(labelled));
      assertThat(lookups.check(version).getFields())
          .extracting(Field::getName)
          .containsExactly("_key", "text", "id");
      assertThat(rows(lookups.rows(version, VectorSchemaRoot.of(ids), allocator)))
          .containsExactly("2|word8 other8|8");
      assertThatThrownBy(
              () -> Lookups.of(table, List.of("text"), List.of(), List.of()).check(version))
          .isInstanceOf(NotFoundException.class);
    }
  }
}
