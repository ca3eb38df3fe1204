package io.lanceindexer.flink.internal.source;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.Namespace;
import io.lanceindexer.TableSettings;
import io.lanceindexer.flink.Events;
import io.lanceindexer.internal.query.Queries;
import io.lanceindexer.internal.query.ReadPlan;
import io.lanceindexer.testing.Pylance;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.flink.table.data.RowData;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIfEnvironmentVariable;
import org.junit.jupiter.api.io.TempDir;

/** {@code scan-v1.zip} is what {@link #freeze} wrote. It must never change. */
class SplitsSerializerTest {
  private static final String FREEZE_TO = "LANCE_INDEXER_FREEZE_TO";

  private final SplitsSerializer serializer = new SplitsSerializer();

  @TempDir Path folder;

  /** A plan holds a table's name and not its place, so this table can be moved. */
  private DistributedIndexBuilder open() {
    Namespace directory =
        Namespace.of("dir", Map.of("root", folder.toString(), "manifest_enabled", "false"));
    return TableSettings.of(directory, "ids").workers(2).open();
  }

  @Test
  void splitsOfVersionOneGoOnWhereTheyWere() throws Exception {
    Path frozen = Path.of(getClass().getResource("scan-v1.zip").toURI());
    Pylance.run("import shutil; shutil.unpack_archive(*sys.argv[1:])", frozen, folder);
    byte[] state = Files.readAllBytes(folder.resolve("splits.bin"));

    List<Long> ids = new ArrayList<>();
    try (DistributedIndexBuilder table = open();
        BufferAllocator allocator = new RootAllocator()) {
      for (ScanSplit split : serializer.deserialize(1, state)) {
        try (SplitRows rows =
            new SplitRows(
                Queries.inOwnTypes(table), split, Events.rowType("id BIGINT"), allocator)) {
          for (List<RowData> some = rows.next(); !some.isEmpty(); some = rows.next()) {
            some.forEach(row -> ids.add(row.getLong(0)));
          }
        }
      }
    }

    assertThat(ids).containsExactly(7L, 8L, 9L, 10L, 11L, 12L);
    assertThatThrownBy(() -> serializer.deserialize(2, state)).hasMessageContaining("version 2");
    assertThatThrownBy(() -> serializer.deserialize(1, new byte[] {0, 0, 0, 1}))
        .isInstanceOf(IOException.class);
  }

  /** Zips a table, and the state of a scan of ids 3 to 12 that has sent four rows. */
  @Test
  @EnabledIfEnvironmentVariable(named = FREEZE_TO, matches = ".+\\.zip")
  void freeze() throws Exception {
    Pylance.run(
        "lance.write_dataset(pa.table({'id': range(20)}), sys.argv[1], max_rows_per_file=10)",
        folder.resolve("ids.lance"));
    try (DistributedIndexBuilder table = open()) {
      table.execute(IndexConfig.of("by_id", "id", "btree"));
      Queries queries = Queries.inOwnTypes(table);
      List<String> filters =
          List.of(
              "{\"compare\":[[\"id\"],\"ge\",{\"integer\":3}]}",
              "{\"compare\":[[\"id\"],\"le\",{\"integer\":12}]}");
      ReadPlan plan = queries.planRead(queries.pin(), List.of("id"), filters, OptionalLong.empty());
      assertThat(plan.taskCount()).isEqualTo(2);
      Files.write(
          folder.resolve("splits.bin"),
          serializer.serialize(
              List.of(new ScanSplit("ids", plan, 0, 4), new ScanSplit("ids", plan, 1, 0))));
    }
    Pylance.run(
        "import shutil; shutil.make_archive(sys.argv[1][:-4], 'zip', sys.argv[2])",
        System.getenv(FREEZE_TO),
        folder);
  }
}
