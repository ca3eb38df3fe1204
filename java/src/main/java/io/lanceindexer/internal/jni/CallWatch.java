package io.lanceindexer.internal.jni;

import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/**
 * Cancels a thread's native calls on a signal other than an interrupt, such as an engine's flag.
 *
 * <p>The signal is asked on the calling thread, at the start of each call and about twenty times a
 * second during it. It may make quick calls of its own, such as to hand over rotated credentials.
 * What it throws cancels the call and is rethrown. A commit does not ask once it has begun.
 */
public final class CallWatch implements AutoCloseable {
  private static final ThreadLocal<BooleanSupplier> SIGNAL = new ThreadLocal<>();

  private final @Nullable BooleanSupplier outer = SIGNAL.get();

  private CallWatch() {}

  /** Watches the calls of this thread, until this thread closes the result. */
  public static CallWatch cancelWhen(BooleanSupplier signal) {
    CallWatch watch = new CallWatch();
    SIGNAL.set(signal);
    return watch;
  }

  /** Adds a check, which cancels by throwing, to whatever watches this thread already. */
  static CallWatch alsoCheck(Runnable check) {
    BooleanSupplier earlier = SIGNAL.get();
    return cancelWhen(
        () -> {
          check.run();
          return earlier != null && earlier.getAsBoolean();
        });
  }

  /** Called by {@code runtime.rs}. */
  static boolean cancelled() {
    BooleanSupplier signal = SIGNAL.get();
    return Thread.currentThread().isInterrupted() || (signal != null && signal.getAsBoolean());
  }

  @Override
  public void close() {
    if (outer == null) {
      SIGNAL.remove();
    } else {
      SIGNAL.set(outer);
    }
  }
}
