package io.lanceindexer.flink.internal.upkeep;

import java.io.IOException;
import java.io.Serializable;
import java.util.HashMap;
import java.util.Map;
import java.util.UUID;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.streaming.api.operators.StreamingRuntimeContext;
import org.jspecify.annotations.Nullable;

/**
 * Tells the planner how rounds ended. A job graph has no cycles, so the news goes through the job
 * manager, which keeps the last outcome of each index.
 */
final class Outcomes implements Serializable {
  private static final long serialVersionUID = 1L;

  private final String name = "lance-indexer-outcomes-" + UUID.randomUUID();

  /** Records that a round ended, with a failure or without. */
  void report(StreamingRuntimeContext context, String index, UUID round, @Nullable String failure)
      throws IOException {
    exchange(context, Map.of(index, round + (failure == null ? "" : failure)));
  }

  /** The failure of a round, which is empty if it had none, or null while the round goes on. */
  @Nullable String of(StreamingRuntimeContext context, String index, UUID round)
      throws IOException {
    String outcome = exchange(context, Map.of()).getOrDefault(index, "");
    String prefix = round.toString();
    return outcome.startsWith(prefix) ? outcome.substring(prefix.length()) : null;
  }

  private Map<String, String> exchange(StreamingRuntimeContext context, Map<String, String> news)
      throws IOException {
    return context.getGlobalAggregateManager().updateGlobalAggregate(name, news, new Latest());
  }

  /** Uses only the JDK's types, because RPC has no user class loader. */
  private static final class Latest
      implements AggregateFunction<Map<String, String>, Map<String, String>, Map<String, String>> {
    private static final long serialVersionUID = 1L;

    @Override
    public Map<String, String> createAccumulator() {
      return new HashMap<>();
    }

    @Override
    public Map<String, String> add(Map<String, String> news, Map<String, String> known) {
      known.putAll(news);
      return known;
    }

    @Override
    public Map<String, String> getResult(Map<String, String> known) {
      return new HashMap<>(known);
    }

    @Override
    public Map<String, String> merge(Map<String, String> known, Map<String, String> news) {
      return add(news, known);
    }
  }
}
