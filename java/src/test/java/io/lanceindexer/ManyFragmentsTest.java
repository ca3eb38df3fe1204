package io.lanceindexer;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

/** A plan of the shape that a large cluster gives a large table, on a table of tiny fragments. */
@ExtendWith(LanceExtension.class)
class ManyFragmentsTest {
  private static final int FRAGMENTS = 10_000;
  private static final int PARTITIONS = 1000;
  private static final IndexConfig BY_X =
      IndexConfig.of("by_x", "x", "btree").option("build_partitions", PARTITIONS);

  private static String uri;

  /** All fragments share one data file, which spares writing and keeps their values interleaved. */
  @BeforeAll
  static void writeTable(@TempDir Path folder) {
    uri = folder.resolve("many.lance").toString();
    Pylance.run(
        String.join(
            "\n",
            "rows, path = pa.table({'x': [3, None, 1, 2]}), sys.argv[1]",
            "fragments = [lance.fragment.LanceFragment.create(path, rows)] * int(sys.argv[2])",
            "lance.LanceDataset.commit(path, lance.LanceOperation.Overwrite(rows.schema,"
                + " fragments))"),
        uri,
        FRAGMENTS);
  }

  @Test
  void aClustersPlanHasNoSplitForEachFragment() {
    try (DistributedIndexBuilder table = TableSettings.of(uri).workers(500).open()) {
      Plan plan = table.plan(BY_X.replace(true));
      assertThat(plan.partitionCount()).isEqualTo(PARTITIONS);
      // An engine tracks one shuffle block for each pair, and 40,000 rows are worth few splits.
      assertThat(plan.splitCount()).isEqualTo(16);
      assertThat(plan.toBytes().length).isLessThan(1 << 20);
    }
  }

  @Test
  void blocksAndResultsStaySmallAndTheIndexIsRight() {
    try (DistributedIndexBuilder table = TableSettings.of(uri).workers(2).open()) {
      Plan plan = table.plan(BY_X);
      Map<Integer, List<Block>> blocks =
          IntStream.range(0, plan.splitCount())
              .parallel()
              .mapToObj(split -> blocksOf(table, plan, split))
              .flatMap(List::stream)
              .collect(Collectors.groupingBy(Block::partition));
      // A split whose rows fit one run sends a partition one block of them, and one count.
      assertThat(blocks.values()).allMatch(own -> own.size() <= 2 * plan.splitCount());

      List<PartitionResult> built =
          IntStream.range(0, PARTITIONS)
              .parallel()
              .mapToObj(
                  p ->
                      table.buildDistributedIndex(
                          plan, p, blocks.getOrDefault(p, List.of()).iterator()))
              .collect(Collectors.toList());
      // The driver holds them all.
      assertThat(built.stream().mapToInt(result -> result.toBytes().length).sum())
          .isLessThan(16 << 20);
      table.commitIndex(plan, List.of(table.mergeMetadata(plan, 0, built)));
    }
    Pylance.run(
        String.join(
            "\n",
            "table = lance.dataset(sys.argv[1])",
            "for offset, where in enumerate(['x = 3', 'x IS NULL', 'x < 2', 'x = 2']):",
            "    scan = table.scanner(columns=[], with_row_id=True, filter=where)",
            "    assert 'by_x' in scan.explain_plan(), where",
            "    right = [(fragment << 32) + offset for fragment in range(int(sys.argv[2]))]",
            "    assert sorted(scan.to_table()['_rowid'].to_pylist()) == right, where"),
        uri,
        FRAGMENTS);
  }

  private static List<Block> blocksOf(DistributedIndexBuilder table, Plan plan, int split) {
    List<Block> blocks = new ArrayList<>();
    try (BlockIterator cut = table.split(plan, split)) {
      cut.forEachRemaining(blocks::add);
    }
    return blocks;
  }
}
