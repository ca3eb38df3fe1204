package io.lanceindexer.spark.internal.arrow;

import java.util.List;
import org.apache.arrow.vector.FieldVector;
import org.apache.spark.sql.vectorized.ArrowColumnVector;
import org.apache.spark.sql.vectorized.ColumnVector;
import org.apache.spark.sql.vectorized.ColumnarBatch;

/**
 * An Arrow reader's vectors as Spark's. The reader fills them again, so Spark cannot close them.
 */
public final class BorrowedBatch extends ColumnarBatch {
  public BorrowedBatch(List<FieldVector> vectors, int rows) {
    super(vectors.stream().map(ArrowColumnVector::new).toArray(ColumnVector[]::new), rows);
  }

  @Override
  public void close() {}

  @Override
  public void closeIfFreeable() {}
}
