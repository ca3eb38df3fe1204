package io.lanceindexer.spark.internal.arrow;

import java.io.Serializable;
import java.util.function.Function;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.encoders.ExpressionEncoder;
import org.apache.spark.sql.types.StructType;

/**
 * Copies rows out of Arrow's memory. It is made on the driver, because the session's settings
 * decide which classes stand for dates and times.
 */
public final class RowCopier implements Serializable {
  private static final long serialVersionUID = 1L;

  private final ExpressionEncoder<Row> encoder;

  public RowCopier(StructType schema) {
    ExpressionEncoder<Row> unbound = ExpressionEncoder.apply(schema);
    encoder =
        unbound.resolveAndBind(
            unbound.resolveAndBind$default$1(), unbound.resolveAndBind$default$2());
  }

  /** For one thread. */
  public Function<InternalRow, Row> start() {
    return encoder.createDeserializer()::apply;
  }
}
