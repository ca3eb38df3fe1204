package io.lanceindexer.internal;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Hits;
import io.lanceindexer.Search;
import io.lanceindexer.SearchPlan;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.OptionalLong;
import java.util.function.Function;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.types.pojo.Schema;
import org.jspecify.annotations.Nullable;

/**
 * A builder's table as an SQL engine reads it. Rows come in the few Arrow types that every engine
 * has: see {@code read/portable.rs}. A filter is the JSON of a {@code Predicate} in {@code
 * read/predicate.rs}.
 */
public abstract class Queries {
  private static volatile @Nullable Function<DistributedIndexBuilder, Queries> views;

  /** Called as the builder's class loads, so that its public methods need not include these. */
  public static void provide(Function<DistributedIndexBuilder, Queries> view) {
    views = view;
  }

  /** A view that shares the builder's caches, and closes with it. */
  public static Queries of(DistributedIndexBuilder table) {
    return Objects.requireNonNull(views).apply(table);
  }

  /** As {@link DistributedIndexBuilder#search}. */
  public abstract ArrowReader search(Search search, BufferAllocator allocator);

  /** As {@link DistributedIndexBuilder#fetchHits}. */
  public abstract ArrowReader fetchHits(
      SearchPlan plan, Collection<Hits> hits, BufferAllocator allocator);

  /** As {@link DistributedIndexBuilder#joinNeighbours}. */
  public abstract ArrowReader joinNeighbours(
      SearchPlan plan, double[][] vectors, BufferAllocator allocator);

  /** Names the latest version, for every part of a query to read. It holds no credentials. */
  public abstract byte[] pin();

  /** The schema of some top-level columns in that order, or of all for null. */
  public abstract Schema readSchema(byte[] version, @Nullable List<String> columns);

  /** For each filter, whether Lance selects exactly the rows that SQL does. */
  public abstract List<Boolean> canPush(byte[] version, List<String> filters);

  /**
   * Plans tasks for the fragments that can have rows which pass every filter.
   *
   * @param columns top-level names; with none, the rows can only be counted
   * @param limit where each task stops; the engine cuts the rest
   */
  public abstract ReadPlan planRead(
      byte[] version, List<String> columns, List<String> filters, OptionalLong limit);

  /** One task's rows. */
  public abstract ArrowReader readRows(ReadPlan plan, int task, BufferAllocator allocator);

  /** The number of one task's rows, up to the limit. */
  public abstract long countRows(ReadPlan plan, int task);
}
