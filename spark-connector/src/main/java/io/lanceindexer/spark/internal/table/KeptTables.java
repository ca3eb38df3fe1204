package io.lanceindexer.spark.internal.table;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.TableSettings;
import io.lanceindexer.internal.NativeHandle;
import java.util.IdentityHashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * The few tables that this process keeps open between queries, because a builder holds the cache of
 * opened indexes. Only callers with the same credentials share one.
 */
public final class KeptTables {
  public static final int MOST = 4;

  /** By their settings, the longest unused first. */
  private static final Map<List<Object>, DistributedIndexBuilder> KEPT =
      new LinkedHashMap<>(2 * MOST, 0.75f, /* accessOrder= */ true);

  /** Being kept counts as one use. Closing cancels running calls, so it waits for the last. */
  private static final IdentityHashMap<Object, Integer> USES = new IdentityHashMap<>();

  static {
    NativeHandle.addCache(KeptTables::forgetAll);
  }

  private KeptTables() {}

  /** The caller gives the builder back, and does not close it. */
  public static synchronized DistributedIndexBuilder borrow(TableSettings settings) {
    List<Object> key =
        List.of(
            settings.uri(),
            settings.storageOptions(),
            settings.workers(),
            settings.indexCacheSize());
    DistributedIndexBuilder builder = KEPT.get(key);
    if (builder == null) {
      builder = settings.open();
      KEPT.put(key, builder);
      USES.put(builder, 1);
    }
    USES.merge(builder, 1, Integer::sum);
    if (KEPT.size() > MOST) {
      forget(KEPT.values().iterator().next());
    }
    return builder;
  }

  public static synchronized void giveBack(DistributedIndexBuilder builder) {
    if (USES.merge(builder, -1, Integer::sum) == 0) {
      USES.remove(builder);
      builder.close();
    }
  }

  /** Lends a builder no more, if it is one of these. */
  public static synchronized void forget(DistributedIndexBuilder builder) {
    if (KEPT.values().removeIf(kept -> kept == builder)) {
      giveBack(builder);
    }
  }

  private static synchronized void forgetAll() {
    List.copyOf(KEPT.values()).forEach(KeptTables::forget);
  }
}
