package io.lanceindexer.spark.internal.table;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.TableSettings;
import io.lanceindexer.internal.jni.NativeHandle;
import java.util.IdentityHashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * The few tables that this process keeps open between queries, because a builder holds the cache of
 * opened indexes. Only callers with the same credentials share one.
 */
public final class TableCache {
  public static final int CAPACITY = 4;

  /** By their settings, the least recently used first. */
  private static final Map<List<Object>, DistributedIndexBuilder> CACHED =
      new LinkedHashMap<>(2 * CAPACITY, 0.75f, /* accessOrder= */ true);

  /** The cache itself holds one. Closing cancels running calls, so it waits for the last. */
  private static final IdentityHashMap<Object, Integer> REFERENCES = new IdentityHashMap<>();

  static {
    NativeHandle.addCache(TableCache::evictAll);
  }

  private TableCache() {}

  /**
   * The caller releases the builder, and does not close it.
   *
   * @param identity what else must be equal for callers to share it
   */
  public static synchronized DistributedIndexBuilder acquire(
      TableSettings settings, List<Object> identity) {
    List<Object> key =
        List.of(
            identity,
            settings.uri(),
            settings.namespace(),
            settings.branch(),
            settings.at(),
            settings.storageOptions(),
            settings.workers(),
            settings.indexCacheSize());
    DistributedIndexBuilder builder = CACHED.get(key);
    if (builder == null) {
      builder = settings.open();
      CACHED.put(key, builder);
      REFERENCES.put(builder, 1);
    }
    REFERENCES.merge(builder, 1, Integer::sum);
    if (CACHED.size() > CAPACITY) {
      evict(CACHED.values().iterator().next());
    }
    return builder;
  }

  public static synchronized void release(DistributedIndexBuilder builder) {
    if (REFERENCES.merge(builder, -1, Integer::sum) == 0) {
      REFERENCES.remove(builder);
      builder.close();
    }
  }

  /** Removes a builder from the cache, if it is there. */
  public static synchronized void evict(DistributedIndexBuilder builder) {
    if (CACHED.values().removeIf(cached -> cached == builder)) {
      release(builder);
    }
  }

  private static synchronized void evictAll() {
    List.copyOf(CACHED.values()).forEach(TableCache::evict);
  }
}
