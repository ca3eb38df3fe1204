package io.lanceindexer.spark.internal.task;

import java.util.Iterator;
import java.util.List;
import java.util.Objects;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.jspecify.annotations.Nullable;

/** Gives a task items that hold nothing to close. */
public final class IteratorReader<T> implements PartitionReader<T> {
  private final Iterator<T> items;
  private @Nullable T current;

  public IteratorReader(Iterator<T> items) {
    this.items = items;
  }

  public static PartitionReader<InternalRow> ofRow(Object[] values) {
    return new IteratorReader<>(List.<InternalRow>of(new GenericInternalRow(values)).iterator());
  }

  @Override
  public boolean next() {
    current = items.hasNext() ? items.next() : null;
    return current != null;
  }

  @Override
  public T get() {
    return Objects.requireNonNull(current);
  }

  @Override
  public void close() {}
}
