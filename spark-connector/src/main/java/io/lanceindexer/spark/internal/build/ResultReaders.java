package io.lanceindexer.spark.internal.build;

import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Task;
import io.lanceindexer.internal.engine.Worker;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import io.lanceindexer.spark.internal.task.IteratorReader;
import io.lanceindexer.spark.internal.task.TaskInput;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;

/** Tasks that need no shuffle. Each gives one row, with its encoded result. */
final class ResultReaders implements StageScan.Readers {
  private static final long serialVersionUID = 1L;

  private final TableAccess access;
  private final Round round;

  ResultReaders(TableAccess access, Round round) {
    this.access = access;
    this.round = round;
  }

  @Override
  public StructType schema() {
    return new StructType().add("result", DataTypes.BinaryType, false);
  }

  @Override
  public PartitionReader<InternalRow> createReader(InputPartition task) {
    Task own = (Task) TaskInput.of(task);
    try (OpenTable table = OpenTable.inTask(access)) {
      byte[] result = table.call(builder -> Worker.of(builder).run(round, own));
      TaskUsage.record(table, /* resultRows= */ 1);
      return IteratorReader.ofRow(new Object[] {result});
    }
  }
}
