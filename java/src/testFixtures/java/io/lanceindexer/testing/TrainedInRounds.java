package io.lanceindexer.testing;

import io.lanceindexer.IndexConfig;
import java.util.Map;

/** A vector index whose sample is too large for one task, so that an engine runs its training. */
public final class TrainedInRounds {
  public static final long TASK_MEMORY = 1 << 20;
  public static final String TYPE = "ivf_hnsw_sq";
  public static final Map<String, String> OPTIONS =
      Map.of("num_partitions", "300", "max_iters", "2");
  public static final IndexConfig CONFIG = IndexConfig.of("near", "vector", TYPE).options(OPTIONS);

  private TrainedInRounds() {}

  public static void writeTable(Object uri) {
    Pylance.run(
        String.join(
            "\n",
            "import numpy as np",
            "values = np.random.default_rng(7).random(5000 * 48, dtype=np.float32)",
            "vectors = pa.FixedSizeListArray.from_arrays(values, 48)",
            "rows = pa.table({'id': range(5000), 'vector': vectors})",
            "lance.write_dataset(rows, sys.argv[1], max_rows_per_file=1250)"),
        uri);
  }

  /** The rows are spread over the partitions, and stock Lance finds each in its nearest one. */
  public static void assertTrained(Object uri) {
    Pylance.run(
        String.join(
            "\n",
            "table = lance.dataset(sys.argv[1])",
            "(segment,) = table.stats.index_stats('near')['indices']",
            "sizes = [partition['size'] for partition in segment['partitions']]",
            "assert len(sizes) == 300 and sum(sizes) == 5000 and max(sizes) < 100, sizes",
            "for row in table.take(range(0, 5000, 250)).to_pylist():",
            "    near = {'column': 'vector', 'q': row['vector'], 'k': 1, 'nprobes': 1, 'ef': 100}",
            "    hit = table.to_table(columns=['id', '_distance'], nearest=near, fast_search=True)",
            "    assert hit['id'].to_pylist() == [row['id']], (row, hit)"),
        uri);
  }
}
