package io.lanceindexer.internal;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Plan;
import io.lanceindexer.Request;
import io.lanceindexer.Verdict;
import java.util.List;
import java.util.Objects;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * The stages of a builder that only this project's engines run. Their plans and results are bytes
 * that the native library checks. Any task may run twice, and results may come in any order.
 */
public abstract class Stages {
  private static volatile @Nullable Function<DistributedIndexBuilder, Stages> views;

  /** For the builder's package, which holds the native methods. */
  protected Stages() {}

  /** Called as the builder's class loads, so that its public methods need not include these. */
  public static void provide(Function<DistributedIndexBuilder, Stages> view) {
    views = view;
  }

  /** A view that shares the builder's caches, and closes with it. */
  public static Stages of(DistributedIndexBuilder table) {
    return Objects.requireNonNull(views).apply(table);
  }

  /**
   * Starts a plan. A draft has rounds of tasks if what the plan learns is worth sharing out.
   *
   * @param engineSorts whether a plan may leave the sorting to the engine
   */
  public abstract byte[] draft(Request request, boolean engineSorts);

  /** How many tasks a draft's round has, numbered from 0. With none, it holds the plan. */
  public abstract int draftTaskCount(byte[] draft);

  /** Runs one task of a draft's round. */
  public abstract byte[] runDraftTask(byte[] draft, int task);

  /** Gives the draft that follows from the results of every task of a round. */
  public abstract byte[] advanceDraft(byte[] draft, List<byte[]> results);

  /** The plan in a draft that has no tasks. */
  public abstract Plan planOfDraft(byte[] draft);

  /** An exchange that holds up to {@code memoryBudget} bytes, and spills the rest. */
  public abstract Exchange newExchange(long memoryBudget);

  /** Plans the checks that together verify an index at the table's latest version. */
  public abstract byte[] planVerify(String name);

  /** How many checks a verification has, numbered from 0. */
  public abstract int checkCount(byte[] plan);

  /** Runs one check of a verification. */
  public abstract byte[] runCheck(byte[] plan, int check);

  /** Draws the verdict from the results of every check. */
  public abstract Verdict concludeVerify(byte[] plan, List<byte[]> checks);

  /** What {@link Queries#of} gives. */
  protected abstract Queries queries();
}
