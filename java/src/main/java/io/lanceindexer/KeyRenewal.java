package io.lanceindexer;

import java.time.Duration;
import java.time.Instant;
import java.util.function.Consumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Keeps fresh the keys of a table whose catalog the native library does not talk to. It needs a
 * thread of its own, because native threads never call Java.
 */
final class KeyRenewal implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(KeyRenewal.class);

  /** Keys with less time left may have waited long in a task that had not started. */
  private static final Duration ENOUGH_TO_START = Duration.ofMinutes(1);

  private static final long LEAST_PAUSE_MILLIS = 100;
  private static final long MOST_PAUSE_AFTER_EXPIRY_MILLIS = 30_000;

  private final Thread thread;
  private volatile boolean closed;

  /** Hands {@code table} what {@code source} gives, whenever the keys are half spent. */
  KeyRenewal(TableLocation first, LocationSupplier source, Consumer<TableLocation> table) {
    thread = new Thread(() -> renew(first, source, table), "lance-indexer-keys");
    thread.setDaemon(true);
    if (first.expiresAt().isPresent()) {
      thread.start();
    }
  }

  /** The location to open a table with: {@code sent}, unless its keys are about to expire. */
  static TableLocation freshened(TableLocation sent, LocationSupplier source) {
    if (millisLeft(sent) > ENOUGH_TO_START.toMillis()) {
      return sent;
    }
    try {
      return source.get();
    } catch (RuntimeException e) {
      if (millisLeft(sent) > 0) {
        return sent;
      }
      throw new StorageException(
          String.format(
              "the credentials for %s expired at %s, and could not be renewed: %s",
              sent, sent.expiresAt().orElseThrow(), e));
    }
  }

  private void renew(TableLocation first, LocationSupplier source, Consumer<TableLocation> table) {
    TableLocation current = first;
    boolean failing = false;
    while (!closed && current.expiresAt().isPresent()) {
      long left = millisLeft(current);
      long pause = left > 0 ? left / 2 : Math.min(-left / 2, MOST_PAUSE_AFTER_EXPIRY_MILLIS);
      try {
        Thread.sleep(Math.max(pause, LEAST_PAUSE_MILLIS));
        current = source.get();
        table.accept(current);
        failing = false;
      } catch (InterruptedException e) {
        return;
      } catch (RuntimeException e) {
        if (!closed && !failing) {
          LOG.warn(
              "Could not renew the credentials for {}, and will try again: {}",
              current,
              e.toString());
        }
        failing = true;
      }
    }
  }

  private static long millisLeft(TableLocation location) {
    return location.expiresAt().map(Instant::toEpochMilli).orElse(Long.MAX_VALUE)
        - System.currentTimeMillis();
  }

  @Override
  public void close() {
    closed = true;
    thread.interrupt();
  }
}
