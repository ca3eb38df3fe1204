package io.lanceindexer.spark.internal.build;

import io.lanceindexer.internal.engine.Blocks;
import io.lanceindexer.internal.engine.Exchange;
import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Worker;
import io.lanceindexer.internal.jni.NativeBlock;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import io.lanceindexer.spark.internal.task.TaskInput;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.connector.distributions.Distribution;
import org.apache.spark.sql.connector.distributions.Distributions;
import org.apache.spark.sql.connector.expressions.Expression;
import org.apache.spark.sql.connector.expressions.Expressions;
import org.apache.spark.sql.connector.expressions.SortOrder;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.connector.write.DataWriter;
import org.apache.spark.sql.connector.write.WriterCommitMessage;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.unsafe.hash.Murmur3_x86_32;

/** The default path: splits sort natively, and Spark moves their blocks as rows of bytes. */
final class BlockShuffle implements StageScan.Readers, StageWrite.Writers {
  private static final long serialVersionUID = 1L;
  private static final int SPARK_HASH_SEED = 42;
  private static final int ROUTE = 0;
  private static final int PARTITION = 1;
  private static final int BLOCK = 2;

  private final TableAccess access;
  private final Round round;
  private final Map<Integer, Integer> routes;

  BlockShuffle(TableAccess access, Round round) {
    this.access = access;
    this.round = round;
    this.routes = routes(round.taskNumbers());
  }

  /**
   * Gives each partition a number that Spark hashes to a task of its own. Hashing the partitions'
   * own numbers would leave a third of the tasks idle, and give others several partitions. Only
   * speed depends on this, because a writer builds every partition that reaches it.
   */
  private static Map<Integer, Integer> routes(List<Integer> partitions) {
    Map<Integer, Integer> routes = new HashMap<>();
    for (int route = 0; routes.size() < partitions.size(); route++) {
      int task = Math.floorMod(Murmur3_x86_32.hashInt(route, SPARK_HASH_SEED), partitions.size());
      routes.putIfAbsent(partitions.get(task), route);
    }
    return routes;
  }

  @Override
  public StructType schema() {
    return new StructType()
        .add("route", DataTypes.IntegerType, false)
        .add("partition", DataTypes.IntegerType, false)
        .add("block", DataTypes.BinaryType, false);
  }

  @Override
  public int taskCount() {
    return routes.size();
  }

  @Override
  public Distribution distribution() {
    return Distributions.clustered(new Expression[] {Expressions.column("route")});
  }

  /** A build merges its blocks in whatever order they come. */
  @Override
  public SortOrder[] ordering() {
    return new SortOrder[0];
  }

  @Override
  public PartitionReader<InternalRow> createReader(InputPartition task) {
    return new SplitReader(TaskInput.numberOf(task));
  }

  @Override
  public DataWriter<InternalRow> createWriter(int task, long attempt) {
    return new BlockWriter();
  }

  private final class SplitReader implements PartitionReader<InternalRow> {
    private final OpenTable table = OpenTable.inTask(access);
    private final InternalRow row = new GenericInternalRow(schema().size());
    private final Blocks blocks;

    SplitReader(int split) {
      blocks = table.own(builder -> Worker.of(builder).split(round, split));
    }

    @Override
    public boolean next() {
      NativeBlock block = table.call(builder -> Optional.ofNullable(blocks.next())).orElse(null);
      if (block == null) {
        return false;
      }
      row.setInt(ROUTE, Objects.requireNonNull(routes.get(block.task())));
      row.setInt(PARTITION, block.task());
      row.update(BLOCK, block.bytes());
      return true;
    }

    @Override
    public InternalRow get() {
      return row;
    }

    @Override
    public void close() {
      table.close();
    }
  }

  private final class BlockWriter implements DataWriter<InternalRow> {
    private final OpenTable table = OpenTable.inTask(access);
    private final Exchange exchange = table.own(builder -> Worker.of(builder).newExchange());
    private final Set<Integer> partitions = new TreeSet<>();

    @Override
    public void write(InternalRow row) {
      partitions.add(row.getInt(PARTITION));
      exchange.put(row.getBinary(BLOCK));
    }

    @Override
    public WriterCommitMessage commit() {
      Map<Integer, byte[]> results = new HashMap<>();
      for (int partition : partitions) {
        results.put(partition, table.call(builder -> exchange.run(round, partition)));
      }
      TaskUsage.record(table, /* resultRows= */ 0);
      return new StageWrite.Built(results);
    }

    @Override
    public void abort() {}

    @Override
    public void close() {
      table.close();
    }
  }
}
