package io.lanceindexer.flink.internal.sink;

import static org.apache.flink.table.api.config.ExecutionConfigOptions.TABLE_EXEC_SINK_NOT_NULL_ENFORCER;

import java.util.Objects;
import java.util.Optional;
import java.util.regex.Pattern;
import org.apache.flink.api.dag.Transformation;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.transformations.OneInputTransformation;
import org.apache.flink.streaming.api.transformations.PartitionTransformation;
import org.apache.flink.table.api.config.ExecutionConfigOptions;
import org.apache.flink.table.data.RowData;

/**
 * The operator that SQL puts before a sink with {@code NOT NULL} columns, such as a key. It fails
 * the job without naming the table or the row, and before {@link RowGate} could skip it.
 */
public final class NotNullEnforcer {
  /** An operator that enforces nothing else, such as lengths. */
  private static final Pattern DESCRIPTION =
      Pattern.compile("(\\[\\d+]:)?ConstraintEnforcer\\[NotNullEnforcer\\(fields=\\[[^]]*]\\)]");

  private NotNullEnforcer() {}

  /**
   * The operator's input, if {@code rows} come from it and it would fail the job. With a key, the
   * planner's shuffle may lie between, for which the sink has its own.
   */
  public static Optional<DataStream<RowData>> inputOf(DataStream<RowData> rows, boolean keyed) {
    StreamExecutionEnvironment environment = rows.getExecutionEnvironment();
    Transformation<?> last = rows.getTransformation();
    if (keyed && last instanceof PartitionTransformation) {
      last = last.getInputs().get(0);
    }
    String description = Objects.requireNonNullElse(last.getDescription(), last.getName());
    if (!(last instanceof OneInputTransformation)
        || !DESCRIPTION.matcher(description).matches()
        || environment.getConfiguration().get(TABLE_EXEC_SINK_NOT_NULL_ENFORCER)
            != ExecutionConfigOptions.NotNullEnforcer.ERROR) {
      return Optional.empty();
    }
    @SuppressWarnings("unchecked") // It passes its rows on.
    Transformation<RowData> input = (Transformation<RowData>) last.getInputs().get(0);
    return Optional.of(new DataStream<>(environment, input));
  }
}
