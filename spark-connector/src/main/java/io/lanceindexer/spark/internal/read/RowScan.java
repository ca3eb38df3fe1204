package io.lanceindexer.spark.internal.read;

import io.lanceindexer.internal.query.ReadPlan;
import io.lanceindexer.spark.internal.table.TableAccess;
import io.lanceindexer.spark.internal.task.ScalaCollections;
import io.lanceindexer.spark.internal.task.TaskInput;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalLong;
import java.util.Set;
import java.util.concurrent.ConcurrentSkipListSet;
import java.util.stream.IntStream;
import org.apache.spark.sql.connector.expressions.Expression;
import org.apache.spark.sql.connector.expressions.FieldReference;
import org.apache.spark.sql.connector.expressions.Literal;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.connector.expressions.filter.Predicate;
import org.apache.spark.sql.connector.read.Batch;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.connector.read.Statistics;
import org.apache.spark.sql.connector.read.SupportsReportStatistics;
import org.apache.spark.sql.connector.read.SupportsRuntimeV2Filtering;
import org.apache.spark.sql.types.StructType;
import org.jspecify.annotations.Nullable;

/** A planned read of a table's rows, or of their count. */
final class RowScan
    implements SupportsReportStatistics,
        SupportsRuntimeV2Filtering,
        Statistics,
        Batch,
        PlannedRead {
  /** A longer list of a join's keys is ignored. */
  static final int MOST_KEYS = 100_000;

  private final PinnedTable table;
  private final ReadPlan plan;
  private final Filters filters;
  private final Map<String, List<String>> keyIndexes;
  private final StructType schema;
  private final boolean counting;
  private final String description;
  private final Set<String> joinIndexes = new ConcurrentSkipListSet<>();

  /**
   * The tasks that runtime filters leave, on their way from {@link #filter} to the next {@link
   * #toBatch}. Spark may share a scan among nodes that have other runtime filters, or none.
   */
  @SuppressWarnings("ThreadLocalUsage")
  private final ThreadLocal<InputPartition[]> filtered = new ThreadLocal<>();

  RowScan(
      PinnedTable table,
      ReadPlan plan,
      Filters filters,
      boolean limited,
      StructType schema,
      boolean counting,
      String description) {
    this.table = table;
    this.plan = plan;
    this.filters = filters;
    this.keyIndexes = limited ? Map.of() : plan.keyIndexes();
    this.schema = schema;
    this.counting = counting;
    this.description = description;
  }

  @Override
  public TableAccess access() {
    return table.access();
  }

  @Override
  public ReadPlan plan() {
    return plan;
  }

  @Override
  public StructType readSchema() {
    return schema;
  }

  @Override
  public String description() {
    return description + (joinIndexes.isEmpty() ? "" : ", indexes for join keys: " + joinIndexes);
  }

  boolean isKey(List<String> column) {
    return keyIndexes.containsValue(column);
  }

  /** Notes for the description that a join will filter a column. */
  void expectKeys(List<String> column) {
    keyIndexes.forEach(
        (index, names) -> {
          if (names.equals(column)) {
            joinIndexes.add(index);
          }
        });
  }

  /** Spark takes only top-level columns, and fails on a name that two have but for letter case. */
  @Override
  public NamedReference[] filterAttributes() {
    return keyIndexes.values().stream()
        .map(names -> names.get(0))
        .distinct()
        .filter(name -> plan.columns().stream().filter(name::equalsIgnoreCase).count() == 1)
        .map(name -> new FieldReference(ScalaCollections.seq(List.of(name))))
        .toArray(NamedReference[]::new);
  }

  /** Spark applies these itself too, so any may be left out. */
  @Override
  public void filter(Predicate[] predicates) {
    Predicates translator = new Predicates(table.schema());
    Set<String> offered = new LinkedHashSet<>();
    for (Predicate predicate : predicates) {
      if (!predicate.name().equals("IN")) {
        translator.toJson(predicate).ifPresent(offered::add);
      } else if (predicate.children().length - 1 <= MOST_KEYS) {
        Expression[] operands =
            Arrays.stream(predicate.children())
                .filter(key -> !(key instanceof Literal && ((Literal<?>) key).value() == null))
                .toArray(Expression[]::new);
        if (operands.length == 1) {
          filtered.set(new InputPartition[0]);
          return;
        }
        translator.toJson(new Predicate("IN", operands)).ifPresent(offered::add);
      }
    }
    List<String> applied = new ArrayList<>();
    Filters all = filters.with(table, List.copyOf(offered), Optional::of, applied);
    if (!applied.isEmpty()) {
      filtered.set(RowReaders.tasksOf(table.plan(plan.columns(), all, OptionalLong.empty())));
    }
  }

  @Override
  public Batch toBatch() {
    InputPartition[] tasks = filtered.get();
    filtered.remove();
    if (tasks == null) {
      return this;
    }
    return new Batch() {
      @Override
      public InputPartition[] planInputPartitions() {
        return tasks;
      }

      @Override
      public PartitionReaderFactory createReaderFactory() {
        return RowScan.this.createReaderFactory();
      }
    };
  }

  @Override
  public InputPartition[] planInputPartitions() {
    return TaskInput.each(IntStream.range(0, taskCount()).boxed());
  }

  /** Spark's sum of no counts is null, so a count always has a task. */
  private int taskCount() {
    return Math.max(plan.taskCount(), counting ? 1 : 0);
  }

  @Override
  public PartitionReaderFactory createReaderFactory() {
    return new RowReaders(table.access(), plan, counting ? schema.size() : 0);
  }

  @Override
  public Statistics estimateStatistics() {
    return this;
  }

  /** At most this many: filters are counted only as far as indexes serve them. */
  @Override
  public OptionalLong numRows() {
    return OptionalLong.of(counting ? taskCount() : plan.rows());
  }

  @Override
  public OptionalLong sizeInBytes() {
    return OptionalLong.of(numRows().getAsLong() * RowWidths.of(schema));
  }

  /** Spark runs equal scans of a query once. */
  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof RowScan
        && schema.equals(((RowScan) other).schema)
        && Arrays.equals(plan.bytes(), ((RowScan) other).plan.bytes());
  }

  @Override
  public int hashCode() {
    return Arrays.hashCode(plan.bytes());
  }
}
