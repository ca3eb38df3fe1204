package io.lanceindexer.flink.internal.sink;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.flink.internal.rows.ArrowSchemas;
import io.lanceindexer.flink.internal.rows.Misfit;
import io.lanceindexer.flink.internal.rows.RowCheck;
import io.lanceindexer.internal.append.AppendTable;
import io.lanceindexer.internal.append.Limits;
import java.io.Serializable;
import java.util.List;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.metrics.Counter;
import org.apache.flink.streaming.api.functions.ProcessFunction;
import org.apache.flink.table.data.RowData;
import org.apache.flink.util.Collector;
import org.apache.flink.util.OutputTag;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Makes the table ready for the job's rows, and lets only those pass that fit it. So no writer
 * meets a missing table or column, and no batch ever holds a part of a bad row.
 *
 * <p>It has no state, and is in the graph whether it skips or fails. A job can therefore go on from
 * its last checkpoint with the other choice.
 *
 * @param <B> what the side output makes of a skipped row
 */
@SuppressWarnings("NullAway.Init") // Flink calls open.
public final class RowGate<B> extends ProcessFunction<RowData, RowData> {
  /** Makes a record of the side output. */
  @FunctionalInterface
  public interface Report<B> extends Serializable {
    /** The row is null if Flink could not pass it on, and the column if the whole row is bad. */
    B of(@Nullable RowData row, @Nullable String column, String message);
  }

  private static final long serialVersionUID = 1L;
  private static final Logger LOG = LoggerFactory.getLogger(RowGate.class);

  private final AppendSink sink;
  private final @Nullable OutputTag<B> skipped;
  private final Report<B> report;

  private transient AppendTable table;
  private transient RowCheck check;
  private transient Counter count;
  private long nextLogged = 1;

  /** Without the side output {@code skipped}, a bad row fails the job. */
  public RowGate(AppendSink sink, @Nullable OutputTag<B> skipped, Report<B> report) {
    this.sink = sink;
    this.skipped = skipped;
    this.report = report;
  }

  @Override
  public void open(OpenContext context) {
    count = getRuntimeContext().getMetricGroup().counter("badRowsSkipped");
    table = new AppendTable(sink.table);
    Schema schema = sink.schema();
    List<Limits> limits = table.prepare(ArrowSchemas.toBytes(schema), sink.setup);
    check = new RowCheck(sink.rowType, schema, limits, table);
  }

  @Override
  public void processElement(RowData row, Context context, Collector<RowData> out) {
    Misfit misfit = check.misfit(row);
    if (misfit == null) {
      out.collect(row);
      return;
    }
    String message =
        "table " + sink.table + " cannot take " + check.name(row) + ": " + misfit.reason;
    if (skipped == null) {
      throw new InvalidInputException(
          message
              + ". To skip such rows, set 'sink.on-bad-row' = 'skip', or call"
              + " LanceSink.onBadRow(SKIP)");
    }
    count.inc();
    if (count.getCount() == nextLogged) {
      LOG.warn("Skipped bad row number {} of this subtask: {}", nextLogged, message);
      nextLogged *= 10;
    }
    context.output(skipped, report.of(misfit.wellTyped ? row : null, misfit.column, message));
  }

  @Override
  public void close() {
    if (table != null) {
      table.close();
    }
  }
}
