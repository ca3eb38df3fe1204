package io.lanceindexer.flink.internal.upkeep;

import java.io.IOException;
import java.io.Serializable;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.UUID;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.streaming.api.operators.StreamingRuntimeContext;
import org.jspecify.annotations.Nullable;

/**
 * Tells the planner how jobs ended. A job graph has no cycles, so the news goes through the job
 * manager, which keeps the last outcome of each index.
 */
final class Outcomes implements Serializable {
  private static final long serialVersionUID = 1L;

  private final String name = "lance-indexer-outcomes-" + UUID.randomUUID();

  /** Records the message whose body is a job's last {@link Outcome}. */
  void report(StreamingRuntimeContext context, Message last) throws IOException {
    exchange(context, Map.of(last.index, last.toBytes()));
  }

  /** How a job ended, or null while it goes on. */
  @Nullable Outcome of(StreamingRuntimeContext context, String index, UUID job) throws IOException {
    return Optional.ofNullable(exchange(context, Map.of()).get(index))
        .map(Message::fromBytes)
        .filter(last -> last.job.equals(job))
        .map(last -> (Outcome) last.body)
        .orElse(null);
  }

  private Map<String, byte[]> exchange(StreamingRuntimeContext context, Map<String, byte[]> news)
      throws IOException {
    return context.getGlobalAggregateManager().updateGlobalAggregate(name, news, new Latest());
  }

  /** Uses only the JDK's types, because RPC has no user class loader. */
  private static final class Latest
      implements AggregateFunction<Map<String, byte[]>, Map<String, byte[]>, Map<String, byte[]>> {
    private static final long serialVersionUID = 1L;

    @Override
    public Map<String, byte[]> createAccumulator() {
      return new HashMap<>();
    }

    @Override
    public Map<String, byte[]> add(Map<String, byte[]> news, Map<String, byte[]> known) {
      known.putAll(news);
      return known;
    }

    @Override
    public Map<String, byte[]> getResult(Map<String, byte[]> known) {
      return new HashMap<>(known);
    }

    @Override
    public Map<String, byte[]> merge(Map<String, byte[]> known, Map<String, byte[]> news) {
      return add(news, known);
    }
  }
}
