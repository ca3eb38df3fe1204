package io.lanceindexer.internal;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Search;
import java.util.List;
import java.util.OptionalLong;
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
  /** For the builder's package, which holds the native methods. */
  protected Queries() {}

  /** A view that shares the builder's caches, and closes with it. */
  public static Queries of(DistributedIndexBuilder table) {
    return Stages.of(table).queries();
  }

  /** As {@link DistributedIndexBuilder#search}. */
  public abstract ArrowReader search(Search search, BufferAllocator allocator);

  /** Checks a search, pins the latest version, and shares its segments among the workers. */
  public abstract SearchPlan planSearch(Search search);

  /** Gathers one task's share of the statistics that all score with, if the plan needs them. */
  public abstract byte[] gatherStatistics(SearchPlan plan, int task);

  /** Finds one task's best rows. It takes the statistics of every task, if the plan needs them. */
  public abstract byte[] searchTask(SearchPlan plan, int task, List<byte[]> statistics);

  /** Picks the best rows of all tasks and reads only those, as {@link #search} gives them. */
  public abstract ArrowReader fetchHits(
      SearchPlan plan, List<byte[]> hits, BufferAllocator allocator);

  /** As {@link DistributedIndexBuilder#joinNeighbours}, with one plan for many batches. */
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
