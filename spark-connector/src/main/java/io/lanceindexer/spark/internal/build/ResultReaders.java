package io.lanceindexer.spark.internal.build;

import io.lanceindexer.internal.Engine;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import io.lanceindexer.spark.internal.task.IteratorReader;
import io.lanceindexer.spark.internal.task.TaskInput;
import java.io.Serializable;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;

/** Tasks that need no shuffle. Each gives one row, with its encoded result. */
final class ResultReaders<I extends Serializable> implements StageScan.Readers {
  private static final long serialVersionUID = 1L;

  private final TableAccess access;
  private final Engine.Task<I> work;

  ResultReaders(TableAccess access, Engine.Task<I> work) {
    this.access = access;
    this.work = work;
  }

  @Override
  public StructType schema() {
    return new StructType().add("result", DataTypes.BinaryType, false);
  }

  @Override
  public PartitionReader<InternalRow> createReader(InputPartition task) {
    @SuppressWarnings("unchecked")
    I input = (I) TaskInput.of(task);
    try (OpenTable table = OpenTable.inTask(access)) {
      return IteratorReader.ofRow(new Object[] {table.call(builder -> work.run(builder, input))});
    }
  }
}
