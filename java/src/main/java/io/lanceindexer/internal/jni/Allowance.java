package io.lanceindexer.internal.jni;

import java.util.function.Supplier;

/** The time that one query may keep its caller waiting, over all its native calls. */
public final class Allowance {
  private final Supplier<RuntimeException> expired;
  private long leftNanos;

  Allowance(long nanos, Supplier<RuntimeException> expired) {
    this.leftNanos = nanos;
    this.expired = expired;
  }

  /** One that never runs out. */
  static Allowance unlimited() {
    return new Allowance(Long.MAX_VALUE, IllegalStateException::new);
  }

  /** Makes native calls, which are cancelled when the time is up. */
  public <T> T spend(Supplier<T> calls) {
    long start = System.nanoTime();
    CallWatch watch =
        CallWatch.alsoCheck(
            () -> {
              if (System.nanoTime() - start >= leftNanos) {
                throw expired.get();
              }
            });
    try (watch) {
      return calls.get();
    } finally {
      leftNanos -= System.nanoTime() - start;
    }
  }
}
