package io.lanceindexer.flink.internal.source;

import com.grack.nanojson.JsonWriter;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.TableSettings;
import io.lanceindexer.internal.query.Queries;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import org.apache.flink.table.expressions.ResolvedExpression;

/** What Lance takes of a query's filters, as the JSON of predicates. */
public final class Filters implements Serializable {
  private static final long serialVersionUID = 1L;

  /** Lets all rows pass. */
  public static final Filters NONE = new Filters();

  /** Lance applies these. */
  final ArrayList<String> applied = new ArrayList<>();

  /** These only help indexes to skip rows. */
  final ArrayList<String> hints = new ArrayList<>();

  private final transient List<ResolvedExpression> accepted = new ArrayList<>();

  private Filters() {}

  /** Asks the table which of the filters it can apply. */
  public static Filters of(TableSettings settings, List<ResolvedExpression> filters) {
    Filters taken = new Filters();
    try (DistributedIndexBuilder table = settings.open()) {
      Queries queries = Queries.inOwnTypes(table);
      byte[] version = queries.pin();
      Conditions conditions = new Conditions(queries.readSchema(version, null));
      List<String> texts = new ArrayList<>();
      for (ResolvedExpression filter : filters) {
        Optional<Condition> condition = conditions.of(filter);
        if (condition.isPresent()) {
          taken.accepted.add(filter);
          texts.add(JsonWriter.string(condition.get().json));
        }
      }
      List<Boolean> pushed = queries.canPush(version, texts);
      for (int i = 0; i < texts.size(); i++) {
        (pushed.get(i) ? taken.applied : taken.hints).add(texts.get(i));
      }
    }
    return taken;
  }

  /** The filters that these come from. The planner takes scans that accept the same for one. */
  public List<ResolvedExpression> accepted() {
    return accepted;
  }
}
