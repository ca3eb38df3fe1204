package io.lanceindexer.spark.internal.table;

import io.lanceindexer.Namespace;
import io.lanceindexer.TableLocation;
import java.time.Duration;
import java.time.Instant;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/**
 * What the driver last heard from a catalog about one table. All tasks on the table renew their
 * keys from it, so that the catalog is asked once and not by each of them.
 */
final class Lease {
  private static final int CAPACITY = 4096;

  /** By namespace and name, the least recently used first. A query has no end that we hear of. */
  private static final Map<List<Object>, Lease> BY_TABLE =
      new LinkedHashMap<>(16, 0.75f, /* accessOrder= */ true);

  private static final Map<String, Lease> BY_ID = new HashMap<>();

  /** Only the tasks of a caller who has the catalog's token are told it. */
  final String id = UUID.randomUUID().toString();

  private final Namespace namespace;
  private final List<String> name;
  private @Nullable TableLocation last;
  private Instant halfSpent = Instant.MIN;
  private @Nullable CompletableFuture<TableLocation> renewal;

  private Lease(Namespace namespace, List<String> name) {
    this.namespace = namespace;
    this.name = name;
  }

  static synchronized Lease of(Namespace namespace, List<String> name) {
    Lease lease =
        BY_TABLE.computeIfAbsent(List.of(namespace, name), key -> new Lease(namespace, name));
    BY_ID.put(lease.id, lease);
    if (BY_TABLE.size() > CAPACITY) {
      Lease oldest = BY_TABLE.values().iterator().next();
      BY_TABLE.values().remove(oldest);
      BY_ID.remove(oldest.id);
    }
    return lease;
  }

  static synchronized Optional<Lease> withId(String id) {
    return Optional.ofNullable(BY_ID.get(id)).map(lease -> of(lease.namespace, lease.name));
  }

  /** Asks the catalog now. */
  TableLocation locate() {
    Instant asked = Instant.now();
    TableLocation location = namespace.locate(name);
    synchronized (this) {
      last = location;
      halfSpent =
          location
              .expiresAt()
              .map(expiry -> asked.plus(Duration.between(asked, expiry).dividedBy(2)))
              .orElse(Instant.MAX);
    }
    return location;
  }

  /** Its keys may have expired, in which case a worker renews them as it opens the table. */
  TableLocation last() {
    synchronized (this) {
      if (last != null) {
        return last;
      }
    }
    return locate();
  }

  /** Keys that are not half spent. It does not block, because Spark's message loop calls it. */
  synchronized CompletableFuture<TableLocation> fresh() {
    if (last != null && Instant.now().isBefore(halfSpent)) {
      return CompletableFuture.completedFuture(last);
    }
    if (renewal == null || renewal.isDone()) {
      renewal = CompletableFuture.supplyAsync(this::locate, Lease::onOwnThread);
    }
    return renewal;
  }

  private static void onOwnThread(Runnable work) {
    Thread thread = new Thread(work, "lance-indexer-lease");
    thread.setDaemon(true);
    thread.start();
  }
}
