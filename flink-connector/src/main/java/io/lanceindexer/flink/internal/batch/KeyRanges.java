package io.lanceindexer.flink.internal.batch;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Plan;
import java.io.IOException;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.TreeMap;

/** Cuts each segment's packed keys into ranges of about the same size, one for each partition. */
final class KeyRanges implements Serializable {
  private static final long serialVersionUID = 1L;
  private static final int SAMPLES_A_PARTITION = 100;

  /** A prefix is as good a bound as the whole key. */
  private static final int LONGEST_BOUND = 1024;

  // Both by split. The splits of a segment share their array of bounds.
  private final int[] firstPartitions;
  private final String[][] bounds;

  /** Keys drawn evenly from one split. */
  static final class Sample implements Serializable {
    private static final long serialVersionUID = 1L;

    private final int split;
    private final ArrayList<String> keys = new ArrayList<>();
    private long rows;

    private Sample(int split) {
      this.split = split;
    }
  }

  static Sample sample(DistributedIndexBuilder table, Plan plan, int split) throws IOException {
    int size = SAMPLES_A_PARTITION * (1 + plan.partitionCount() / plan.splitCount());
    Sample sample = new Sample(split);
    SplittableRandom random = new SplittableRandom(split);
    SortKeys.scan(
        table,
        plan,
        split,
        key -> {
          long place = random.nextLong(++sample.rows);
          if (sample.keys.size() < size) {
            sample.keys.add(shortened(key));
          } else if (place < size) {
            sample.keys.set((int) place, shortened(key));
          }
        });
    return sample;
  }

  private static String shortened(String key) {
    return key.substring(0, Math.min(key.length(), LONGEST_BOUND));
  }

  KeyRanges(Plan plan, List<Sample> samples) {
    firstPartitions = new int[plan.splitCount()];
    bounds = new String[plan.splitCount()][];
    Sample[] bySplit = new Sample[plan.splitCount()];
    samples.forEach(sample -> bySplit[sample.split] = sample);
    for (int segment = 0; segment < plan.segmentCount(); segment++) {
      List<Integer> partitions = plan.partitionsOf(segment);
      Map<String, Double> rowsByKey = new TreeMap<>();
      for (int split : plan.splitsOf(segment)) {
        Sample sample = bySplit[split];
        if (sample != null) {
          double weight = (double) sample.rows / sample.keys.size();
          sample.keys.forEach(key -> rowsByKey.merge(key, weight, Double::sum));
        }
      }
      String[] cuts = cuts(rowsByKey, partitions.size());
      for (int split : plan.splitsOf(segment)) {
        firstPartitions[split] = partitions.get(0);
        bounds[split] = cuts;
      }
    }
  }

  /** The first key of each range but the first. There may be fewer ranges than partitions. */
  private static String[] cuts(Map<String, Double> rowsByKey, int partitions) {
    double share = rowsByKey.values().stream().mapToDouble(rows -> rows).sum() / partitions;
    List<String> cuts = new ArrayList<>();
    double before = 0;
    for (Map.Entry<String, Double> key : rowsByKey.entrySet()) {
      if (cuts.size() + 1 < partitions && before >= share * (cuts.size() + 1)) {
        cuts.add(key.getKey());
      }
      before += key.getValue();
    }
    return cuts.toArray(String[]::new);
  }

  /** The partition of a packed key from {@code split}. */
  int find(int split, String key) {
    int found = Arrays.binarySearch(bounds[split], key);
    return firstPartitions[split] + (found >= 0 ? found + 1 : -found - 1);
  }
}
