package io.lanceindexer.flink.internal.sink;

import java.util.List;
import java.util.stream.Collectors;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.dag.Transformation;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.operators.ChainingStrategy;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.transformations.PartitionTransformation;
import org.apache.flink.streaming.api.transformations.PhysicalTransformation;
import org.apache.flink.streaming.api.transformations.UnionTransformation;
import org.apache.flink.table.data.RowData;

/**
 * The way of a changelog to the writers. The changes that one subtask makes to a key keep their
 * order, because each edge on it is either one to one or by key.
 */
public final class Changelog {
  private Changelog() {}

  /**
   * Pairs the halves of each update where they are made. An operator that follows keeps the order
   * if it has the parallelism of the result.
   */
  public static DataStream<RowData> paired(
      DataStream<RowData> changes, PrimaryKey key, String uid) {
    List<Transformation<RowData>> producers = producers(changes.getTransformation());
    DataStream<RowData> all = paired(changes, producers.get(0), key, uid + "/updates");
    for (int i = 1; i < producers.size(); i++) {
      all = all.union(paired(changes, producers.get(i), key, uid + "/updates-" + i));
    }
    // Flink would deal out the rows of those inputs of a union that have another parallelism.
    return producers.size() == 1 ? all : unsorted(byKey(all, key));
  }

  private static DataStream<RowData> paired(
      DataStream<RowData> changes, Transformation<RowData> producer, PrimaryKey key, String uid) {
    DataStream<RowData> paired =
        chain(
            new DataStream<>(changes.getExecutionEnvironment(), producer),
            "Pair updates",
            uid,
            new UpdatePairs(key));
    paired
        .getTransformation()
        .setParallelism(producer.getParallelism(), producer.isParallelismConfigured());
    return paired;
  }

  /** An exchange right before the sink would only be undone, and may mix a key's changes up. */
  @SuppressWarnings("unchecked") // The inputs of these two have their type.
  private static List<Transformation<RowData>> producers(Transformation<RowData> step) {
    if (!(step instanceof PartitionTransformation || step instanceof UnionTransformation)) {
      return List.of(step);
    }
    return step.getInputs().stream()
        .flatMap(input -> producers((Transformation<RowData>) input).stream())
        .collect(Collectors.toList());
  }

  /** Sends all changes of a key to one writer. */
  static DataStream<RowData> shuffled(DataStream<RowData> changes, PrimaryKey key) {
    if (!CommitTriggers.isCheckpointed(changes)) {
      return unsorted(byKey(changes, key));
    }
    // Savepoints know the operator by this UID.
    return chain(byKey(changes, key), "Open updates", "open-updates", new OpenUpdates(key));
  }

  /** Flink 1.20 starts a new task for an operator unless it is told otherwise. */
  private static DataStream<RowData> chain(
      DataStream<RowData> input,
      String name,
      String uid,
      OneInputStreamOperator<RowData, RowData> operator) {
    DataStream<RowData> output = input.transform(name, input.getType(), operator).uid(uid);
    ((PhysicalTransformation<?>) output.getTransformation())
        .setChainingStrategy(ChainingStrategy.ALWAYS);
    return output;
  }

  private static KeyedStream<RowData, Integer> byKey(DataStream<RowData> changes, PrimaryKey key) {
    return changes.keyBy(row -> key.identity(key.of(row)).hashCode(), Types.INT);
  }

  /** In batch mode Flink sorts the input of a keyed operator, and its sort is not stable. */
  private static DataStream<RowData> unsorted(KeyedStream<RowData, Integer> changes) {
    return new DataStream<>(changes.getExecutionEnvironment(), changes.getTransformation());
  }
}
